format: jb-book
root: book/index
parts:
  - caption: How a GPU works
    chapters:
      - file: book/basics/machine
      - file: book/basics/threads
      - file: book/basics/memory
      - file: book/basics/fragments
      - file: book/basics/occupancy
  - caption: Reading SASS
    chapters:
      - file: book/sass/primer
      - file: book/sass/add
      - file: book/sass/fma
      - file: book/sass/scoreboards
      - file: book/sass/unroll
      - file: book/sass/trips
      - file: book/sass/shared
      - file: book/sass/vectors
      - file: book/sass/reductions
      - file: book/sass/division
      - file: book/sass/spills
      - file: book/sass/branches
      - file: book/sass/latency
      - file: book/sass/tensor
      - file: book/sass/sgemm
      - file: book/sass/rows
      - file: book/sass/compilers
      - file: book/instructions
      - file: book/sass/audits
  - caption: Executing SASS
    chapters:
      - file: book/emulator/running
  - caption: Your own kernel
    chapters:
      - file: book/tuning/cycles
      - file: book/tuning/workbench
  - caption: MXFP4 quantization
    chapters:
      - file: book/quantization/format
      - file: book/quantization/ladder
      - file: book/quantization/accuracy
  - caption: FP4 attention on SM120
    chapters:
      - file: book/attention/flash
      - file: book/attention/int8
      - file: book/attention/forms
      - file: book/attention/inside
      - file: book/attention/building
      - file: book/attention/accuracy
      - file: book/attention/causal
  - caption: WMMA against PTX
    chapters:
      - file: book/gemm/sweep
      - file: book/gemm/audit
      - file: book/gemm/ladder
      - file: book/gemm/feeding
      - file: book/gemm/kernel
      - file: book/gemm/baselines
      - file: book/gemm/layer
      - file: book/gemm/advice
  - caption: FP4 decode
    chapters:
      - file: book/decode/ladder
      - file: book/decode/launches
      - file: book/decode/prefill
      - file: book/decode/experts
      - file: book/decode/blocks
      - file: book/decode/cache
      - file: book/decode/scales
      - file: book/decode/pages
      - file: book/decode/rules
  - caption: Hopper at full speed
    chapters:
      - file: book/hopper/ladder
      - file: book/hopper/tma
      - file: book/hopper/wgmma
      - file: book/hopper/pipeline
      - file: book/hopper/persistent
      - file: book/hopper/epilogue
      - file: book/hopper/kernel
      - file: book/hopper/layouts
      - file: book/hopper/waves
      - file: book/hopper/attention
      - file: book/hopper/lengths
      - file: book/hopper/python
      - file: book/hopper/generations
      - file: book/hopper/diagnosis
  - caption: Blackwell's tcgen05
    chapters:
      - file: book/blackwell/tmem
      - file: book/blackwell/pipeline
      - file: book/blackwell/scaled
      - file: book/blackwell/kernel
  - caption: QR, and its chain of dependencies
    chapters:
      - file: book/qr/chain
      - file: book/qr/blocked
  - caption: A real model in four bits
    chapters:
      - file: book/model/rounding
      - file: book/model/checkpoints
      - file: book/model/whole
  - caption: Claims, data and sources
    chapters:
      - file: book/ledger
      - file: book/coverage
      - file: book/contributed
      - file: book/glossary
      - file: book/bibliography
  - caption: Guide
    chapters:
      - file: book/getting
      - file: book/guide/rerunning
      - file: book/guide/hosted
      - file: book/guide/sm120
      - file: book/guide/sass
      - file: book/guide/audit
      - file: book/guide/cycles
      - file: book/guide/workbench
      - file: book/guide/emulator
      - file: book/guide/contributing
      - file: book/guide/method
      - file: book/guide/api
      - file: book/guide/fp4
      - file: book/guide/checkpoints
      - file: book/guide/attention
      - file: book/guide/gemm
      - file: book/guide/decode
      - file: book/guide/models
      - file: book/guide/data
      - file: book/guide/chapters
      - file: book/guide/architecture
