execute_process(
  COMMAND ${Python_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/build_backend/cuda_toolkit.py
          --folder=${PROJECT_BINARY_DIR}/cuda_toolkit --mode=${JAX_CTC_CUDA}
          "--architectures=${JAX_CTC_CUDA_ARCHITECTURES}" --nvcc=${CMAKE_CUDA_COMPILER}
          --host-compiler=${CMAKE_CUDA_HOST_COMPILER}
  OUTPUT_VARIABLE choice COMMAND_ERROR_IS_FATAL ANY)
foreach(key nvcc architectures problem)
  string(JSON ${key} GET "${choice}" ${key})
endforeach()
string(TOUPPER ${JAX_CTC_CUDA} mode)
if(problem AND mode STREQUAL "AUTO")
  message(STATUS "Building without the CUDA kernels. ${problem}")
  return()
elseif(problem)
  message(FATAL_ERROR "Cannot build the CUDA kernels. ${problem}")
endif()

message(STATUS "Building the CUDA kernels for ${architectures} with ${nvcc}")
set(CMAKE_CUDA_COMPILER ${nvcc})
set(CMAKE_CUDA_ARCHITECTURES ${architectures})
enable_language(CUDA)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.cu)
add_extension(cuda ${sources})
target_include_directories(cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# The runtime is linked statically, so users need a driver and no toolkit.
set_target_properties(cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static
                                      CUDA_VISIBILITY_PRESET hidden)
install(TARGETS cuda LIBRARY DESTINATION jax_ctc_kernels)
