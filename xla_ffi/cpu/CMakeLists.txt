file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS *.simd.cc)
list(REMOVE_ITEM sources ${simd_sources})
add_extension(cpu ${sources})
install(TARGETS cpu LIBRARY DESTINATION jax_ctc_kernels)

function(add_isa name enumerator)
  add_library(${name} OBJECT ${simd_sources})
  target_compile_definitions(${name} PRIVATE JAX_CTC_ISA=${name} JAX_CTC_ISA_ENUM=${enumerator})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(cpu PRIVATE ${name})
endfunction()

set(avx2_flags -mavx2 -mfma -mf16c)
if(JAX_CTC_EMULATE_AVX512)
  # Alone, since each instruction set takes a minute to compile under the sanitizers.
  add_isa(avx512 kAvx512 ${avx2_flags})
  target_compile_definitions(cpu PRIVATE JAX_CTC_EMULATE_AVX512)
  return()
endif()

# Narrowest first. The linker keeps the first copy of a standard-library function, which every
# caller's processor can then run.
add_isa(baseline kBaseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_isa(avx2 kAvx2 ${avx2_flags})
  add_isa(avx512 kAvx512 ${avx2_flags} -mavx512f -mavx512vl -mavx512bw -mavx512dq
          -mprefer-vector-width=512)
endif()
