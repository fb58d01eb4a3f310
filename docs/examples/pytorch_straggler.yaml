# In this directory: fabrun run --suites pytorch_straggler.yaml -k cpu
defaults:
  kind: straggler
  command: python3 pytorch_straggler.py
  warmup_samples: 20

tests:
  - name: gpu
    ranks: {per_device: cuda}
    sections: {compute: gpu, all_reduce: wait}

  - name: cpu
    ranks: 2
    env: {OMP_NUM_THREADS: 1, CUDA_VISIBLE_DEVICES: ""}
    sections: {compute: cpu, all_reduce: wait}
