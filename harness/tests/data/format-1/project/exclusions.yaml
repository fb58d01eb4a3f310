conventions: [plain]
exclusions:
  - {match: echo unwanted, provider: imaginary, reason: not wanted, until: 2999-01-01}
  - {id: "plain::known_*", expect: fail, reason: it is known}
