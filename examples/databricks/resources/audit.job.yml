resources:
  jobs:
    audit:
      name: Audit
      parameters:
        - name: day
          default: ""
        - name: outcome
          default: unknown
      tasks:
        - task_key: record
          spark_python_task:
            python_file: ../src/say.py
            parameters: ["The refresh of {{job.parameters.day}}: {{job.parameters.outcome}}"]
