bundle:
  name: shop
resources:
  jobs:
    nightly:
      tasks:
        - task_key: refresh
          spark_python_task:
            python_file: refresh.py
