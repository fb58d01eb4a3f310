description: The built-in probe with its buffers in CUDA memory. It checks a GPU host with nothing else installed.

tests:
  - name: cuda
    kind: client_server
    marks: [smoke, probe, hmem]
    params:
      memory_type: [host_to_cuda, cuda_to_host, cuda_to_cuda]
    command: fabrun probe --port {{port}} {{server_address}} {{ '--cuda' if memory == 'cuda' }} {{device}}
    server: {args: --listen}
    expect_output: ^verified \d+ messages
    timeout: 2m
