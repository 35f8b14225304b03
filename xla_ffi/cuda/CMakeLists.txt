enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  set(problem "The CUDA kernels need CUDA 12 or newer; nvcc is ${CMAKE_CUDA_COMPILER_VERSION}.")
  if(NOT JAX_CTC_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR ${problem})
  endif()
  message(WARNING "${problem} Building without them.")
  return()
endif()

if(JAX_CTC_CUDA_ARCHITECTURES)
  string(REPLACE "," ";" architectures "${JAX_CTC_CUDA_ARCHITECTURES}")
else()
  # Machine code also runs on later cards of its family, and sm_90's PTX on any card newer than it.
  set(architectures 75-real 80-real 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13)  # Which dropped the P100 and V100.
    list(APPEND architectures 60-real 70-real)
  endif()
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  endif()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc *.cu)
add_extension(cuda ${sources})
target_include_directories(cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# The runtime is linked statically, so users need a driver and no toolkit.
set_target_properties(cuda PROPERTIES CUDA_ARCHITECTURES "${architectures}" CUDA_STANDARD 20
                                      CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
install(TARGETS cuda LIBRARY DESTINATION jax_ctc_kernels)
