# The real CUDA kernels and handlers, compiled for the host against this folder's cuda_runtime.h.
set(cuda ${PROJECT_SOURCE_DIR}/xla_ffi/cuda)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${cuda}/*.cu)
file(GLOB_RECURSE handlers CONFIGURE_DEPENDS ${cuda}/handlers.cc)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++;-O1")
add_extension(stand_in ${kernels} ${handlers} fibres.cc module.cc)
target_include_directories(stand_in BEFORE PRIVATE .)
target_compile_options(stand_in PRIVATE -Wno-unknown-pragmas)
install(TARGETS stand_in LIBRARY DESTINATION jax_ctc_kernels)
