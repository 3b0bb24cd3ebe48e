method: adjusted
seed: ${seeds.bootstrap}
