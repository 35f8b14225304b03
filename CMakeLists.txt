cmake_minimum_required(VERSION 3.26)
project(jax_ctc LANGUAGES CXX)

set(JAX_CTC_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for where that works")
set(JAX_CTC_CUDA_ARCHITECTURES "" CACHE STRING "80;90, native or all. Empty: native if possible")
option(JAX_CTC_SANITIZE "Test build: AddressSanitizer and UBSan" OFF)
option(JAX_CTC_EMULATE_AVX512 "Test build: only the AVX-512 kernels' code, run on AVX2" OFF)
option(JAX_CTC_STAND_IN "Test build: also compile the CUDA kernels for the host" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# A package of their own, so that the jax_ctc folder of a checkout finds the installed kernels.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/jax_ctc_kernels)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)

function(ask_python variable code)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "${code}" OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

ask_python(nanobind_ROOT "import nanobind; print(nanobind.cmake_dir())")
ask_python(jaxlib_path "import jaxlib; print(jaxlib.__path__[0])")
find_package(nanobind CONFIG REQUIRED)

# What the extensions were built from, so that the package can refuse ones that do not match it.
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS xla_ffi/*.h xla_ffi/*.cc xla_ffi/*.cu)
# Deleting a source makes no other one newer, but it does change this list.
file(CONFIGURE OUTPUT sources.txt CONTENT "${all_sources}")
add_custom_command(
  OUTPUT build_info.h
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/jax_ctc/_version.py build_info.h
  DEPENDS ${all_sources} ${PROJECT_BINARY_DIR}/sources.txt jax_ctc/_version.py)

include_directories(xla_ffi ${PROJECT_BINARY_DIR})
# pip puts jaxlib in a new place for each build, and ccache would take its headers for other files.
file(COPY ${jaxlib_path}/include/xla/ffi/api DESTINATION ${PROJECT_BINARY_DIR}/jaxlib/xla/ffi)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/jaxlib)
# Kernels read vectors lane by lane and residuals as their own types, hence no strict aliasing.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wno-psabi;-fno-math-errno;-fno-strict-aliasing>")
if(JAX_CTC_SANITIZE)
  # The checks left out are slow to compile, and AddressSanitizer reports the same faults.
  add_compile_options(-Og -g1 -fsanitize=address,undefined -fno-sanitize=null,object-size,vptr
                      -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(binding OBJECT xla_ffi/binding/call.cc build_info.h)

function(add_extension name)
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE ${ARGN})
  # Most of a small file's time goes to its headers, so nanobind's own are compiled as one.
  get_target_property(nanobind_library ${name} LINK_LIBRARIES)
  list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
  set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # So are the handlers. A namespace for each operation keeps their private names apart.
  list(FILTER ARGN INCLUDE REGEX "/handlers?\\.cc$")
  set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP handlers)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_link_libraries(${name} PRIVATE binding)
endfunction()

add_subdirectory(xla_ffi/cpu)

if(JAX_CTC_CUDA)
  add_subdirectory(xla_ffi/cuda)
endif()

if(JAX_CTC_STAND_IN)
  add_subdirectory(tests/stand_in)
endif()
