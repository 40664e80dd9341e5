resources: [cron-job.yaml]
configMapGenerator:
  - {name: stuck-runners, files: [remove.py]}
