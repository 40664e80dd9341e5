resources:
  jobs:
    refresh_orders:
      name: Refresh orders
      trigger:
        file_arrival:
          url: /Volumes/${var.catalog}/sales/landing/
      parameters:
        - name: day
          default: "{{job.start_time.iso_date}}"
        - name: landing
          default: "{{job.trigger.file_arrival.location}}"
      tasks:
        - task_key: inspect
          notebook_task:
            notebook_path: ../src/inspect_landing.py

        - task_key: is_complete
          depends_on:
            - task_key: inspect
          condition_task:
            left: "{{tasks.inspect.values.file_name}}"
            op: EQUAL_TO
            right: _SUCCESS

        - task_key: refresh
          depends_on:
            - task_key: is_complete
              outcome: "true"
          max_retries: 2
          sql_task:
            warehouse_id: ${var.warehouse_id}
            file:
              path: ../src/refresh.sql
            parameters:
              orders: "{{tasks.inspect.values.orders}}"

        - task_key: not_yet
          depends_on:
            - task_key: is_complete
              outcome: "false"
          spark_python_task:
            python_file: ../src/say.py
            parameters: ["The delivery for {{job.parameters.day}} is not complete."]

        - task_key: check_files
          depends_on:
            - task_key: inspect
          for_each_task:
            inputs: "{{tasks.inspect.values.files}}"
            concurrency: 2
            task:
              task_key: check_file
              spark_python_task:
                python_file: ../src/check_file.py
                parameters: ["{{input}}"]

        - task_key: audit
          depends_on:
            - task_key: refresh
            - task_key: not_yet
          run_if: AT_LEAST_ONE_SUCCESS
          run_job_task:
            job_id: ${resources.jobs.audit.id}
            job_parameters:
              outcome: "{{tasks.refresh.result_state}}"
