tests:
  - name: has_a_name
    command: uname -n
    marks: [smoke]
    expect_output: \S
