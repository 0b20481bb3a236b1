api: {replicas: 1}
büro: {replicas: 2}
