exclusions: []
