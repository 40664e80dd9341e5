components: [../../runner]
nameSuffix: -default
configMapGenerator:
  - {name: queue, literals: [HEADRACE_QUEUES=default, HEADRACE_SLOTS=4]}
