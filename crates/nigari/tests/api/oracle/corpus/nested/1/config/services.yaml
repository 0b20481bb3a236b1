api: {replicas: 2}
"web front": {replicas: 1}
