schedule: wsd
