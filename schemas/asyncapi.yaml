# Generated from the .avsc files by `python -m tests.schemas.make_asyncapi`.
asyncapi: 3.0.0
info:
  title: Headrace
  version: 0.2.0
  description: 'The topics that other programs may use, as Headrace sees them: it receives asset updates
    and sends the rest. Read with isolation.level=read_committed. Avro records are in single-object encoding.
    Status and alerts can be sent in Confluent''s framing, and asset updates may use it.'
servers:
  local:
    host: 127.0.0.1:9092
    protocol: kafka
channels:
  asset-updates:
    address: '{namespace}.asset-updates'
    description: An asset has new data.
    parameters:
      namespace:
        $ref: '#/components/parameters/namespace'
    messages:
      AssetUpdate.v1:
        $ref: '#/components/messages/AssetUpdate.v1'
      AssetUpdate.json:
        $ref: '#/components/messages/AssetUpdate.json'
  run-status:
    address: '{namespace}.run-status'
    description: A run changed state. One run's events are in order.
    parameters:
      namespace:
        $ref: '#/components/parameters/namespace'
    messages:
      RunStatus.v1:
        $ref: '#/components/messages/RunStatus.v1'
      RunStatus.v2:
        $ref: '#/components/messages/RunStatus.v2'
      RunStatus.json:
        $ref: '#/components/messages/RunStatus.json'
  task-status:
    address: '{namespace}.task-status'
    description: A task changed state. One run's events are in order.
    parameters:
      namespace:
        $ref: '#/components/parameters/namespace'
    messages:
      TaskStatus.v1:
        $ref: '#/components/messages/TaskStatus.v1'
      TaskStatus.v2:
        $ref: '#/components/messages/TaskStatus.v2'
      TaskStatus.json:
        $ref: '#/components/messages/TaskStatus.json'
  alerts:
    address: '{namespace}.alerts'
    description: Something about a workflow needs attention, whether or not it has a run.
    parameters:
      namespace:
        $ref: '#/components/parameters/namespace'
    messages:
      Alert.v1:
        $ref: '#/components/messages/Alert.v1'
      Alert.json:
        $ref: '#/components/messages/Alert.json'
  task-logs:
    address: '{namespace}.task-logs'
    description: A piece of what an attempt wrote to stdout and stderr.
    parameters:
      namespace:
        $ref: '#/components/parameters/namespace'
    messages:
      TaskLog.v1:
        $ref: '#/components/messages/TaskLog.v1'
  dead-letters:
    address: '{namespace}.dead-letters'
    description: A record that a service could not act on, and why.
    parameters:
      namespace:
        $ref: '#/components/parameters/namespace'
    messages:
      DeadLetter.v1:
        $ref: '#/components/messages/DeadLetter.v1'
operations:
  receiveAssetUpdate:
    action: receive
    channel:
      $ref: '#/channels/asset-updates'
  sendAssetUpdate:
    action: send
    channel:
      $ref: '#/channels/asset-updates'
  sendRunStatus:
    action: send
    channel:
      $ref: '#/channels/run-status'
  sendTaskStatus:
    action: send
    channel:
      $ref: '#/channels/task-status'
  sendAlert:
    action: send
    channel:
      $ref: '#/channels/alerts'
  sendTaskLog:
    action: send
    channel:
      $ref: '#/channels/task-logs'
  sendDeadLetter:
    action: send
    channel:
      $ref: '#/channels/dead-letters'
components:
  parameters:
    namespace:
      description: The `namespace` setting.
      default: headrace
  schemas:
    CloudEventsHeaders:
      type: object
      description: CloudEvents in binary mode. Headrace sets them, and requires none.
      properties:
        content-type:
          type: string
          description: application/avro or application/json.
        ce_specversion:
          type: string
          description: '1.0'
        ce_type:
          type: string
          description: '`headrace.` and the message''s name.'
        ce_source:
          type: string
          description: '`/headrace/` and the namespace.'
        ce_id:
          type: string
          description: The event's id.
        ce_time:
          type: string
          description: When it happened, by RFC 3339.
  messages:
    AssetUpdate.v1:
      name: AssetUpdate
      summary: Avro, after the ten bytes c301cb2ba9ff748609a0.
      contentType: application/avro
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: AssetUpdate
          namespace: headrace
          doc: 'An asset has new data. Topic: asset-updates.'
          fields:
          - name: asset
            type: string
            doc: The asset's name.
          - name: id
            type:
            - 'null'
            - string
            default: null
            doc: A repeated id for one asset is ignored. Without one, every update counts.
          - name: partition
            type:
            - 'null'
            - string
            default: null
            doc: Which part of the asset changed, such as a date.
          - name: data
            type:
            - 'null'
            - string
            default: null
            doc: JSON text that reaches the run, up to 256 KiB.
          - name: run_id
            type:
            - 'null'
            - string
            default: null
            doc: The run that made the update, if one did.
    AssetUpdate.json:
      name: AssetUpdate
      summary: One JSON object.
      contentType: application/json
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        type: object
        required:
        - asset
        properties:
          asset:
            type: string
            description: The asset's name.
          id:
            oneOf:
            - type: 'null'
            - type: string
            description: A repeated id for one asset is ignored. Without one, every update counts.
          partition:
            oneOf:
            - type: 'null'
            - type: string
            description: Which part of the asset changed, such as a date.
          data:
            description: The JSON itself, where Avro has its text.
          run_id:
            oneOf:
            - type: 'null'
            - type: string
            description: The run that made the update, if one did.
    RunStatus.v1:
      name: RunStatus
      summary: Avro, after the ten bytes c301d54fd457a51e9ebd.
      contentType: application/avro
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: RunStatus
          namespace: headrace
          doc: 'A run changed state. One run''s events are in order. Topic: run-status.'
          fields:
          - name: id
            type: string
            doc: Unique to this event.
          - name: time
            type:
              type: long
              logicalType: timestamp-micros
          - name: workflow
            type: string
          - name: run_id
            type: string
          - name: state
            type:
              type: enum
              name: RunState
              symbols:
              - queued
              - running
              - success
              - failed
              - cancelled
              - skipped
          - name: version
            type: string
            doc: Of the workflow's graph and code.
          - name: logical_time
            type:
              type: long
              logicalType: timestamp-micros
          - name: params
            type: string
            default: '{}'
            doc: A JSON object.
          - name: partition
            type:
            - 'null'
            - string
            default: null
          - name: events
            type:
            - 'null'
            - string
            default: null
            doc: A JSON list of what started the run, unless it is in events_blob.
          - name: events_blob
            type:
            - 'null'
            - type: record
              name: Blob
              fields:
              - name: id
                type: string
              - name: digest
                type: string
              - name: size
                type: long
              - name: partition
                type: long
              - name: offset
                type: long
            default: null
            doc: Where the events are, when they exceed 48 KiB.
          - name: reason
            type:
            - 'null'
            - string
            default: null
            doc: Why the run is in this state, for people.
          - name: parent_run_id
            type:
            - 'null'
            - string
            default: null
            doc: The run whose task started this one.
          - name: repairs
            type: long
            default: 0
            doc: How often the run has been repaired.
          - name: backfill
            type:
            - 'null'
            - string
            default: null
            doc: The id of the backfill that it belongs to.
          - name: triggers_others
            type: boolean
            default: true
            doc: False if its outlets and its end start nothing.
    RunStatus.v2:
      name: RunStatus
      summary: Avro, after the ten bytes c301ea2936a508dd81a9.
      contentType: application/avro
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: RunStatus
          namespace: headrace
          doc: 'A run changed state. One run''s events are in order. Topic: run-status.'
          fields:
          - name: id
            type: string
            doc: Unique to this event.
          - name: time
            type:
              type: long
              logicalType: timestamp-micros
          - name: workflow
            type: string
          - name: run_id
            type: string
          - name: state
            type:
              type: enum
              name: RunState
              symbols:
              - queued
              - running
              - success
              - failed
              - cancelled
              - skipped
          - name: version
            type: string
            doc: Of the workflow's graph and code.
          - name: logical_time
            type:
              type: long
              logicalType: timestamp-micros
          - name: params
            type: string
            default: '{}'
            doc: A JSON object.
          - name: partition
            type:
            - 'null'
            - string
            default: null
          - name: events
            type:
            - 'null'
            - string
            default: null
            doc: A JSON list of what started the run, unless it is in events_blob.
          - name: events_blob
            type:
            - 'null'
            - type: record
              name: Blob
              fields:
              - name: id
                type: string
              - name: digest
                type: string
              - name: size
                type: long
              - name: partition
                type: long
              - name: offset
                type: long
            default: null
            doc: Where the events are, when they exceed 48 KiB.
          - name: reason
            type:
            - 'null'
            - string
            default: null
            doc: Why the run is in this state, for people.
          - name: parent_run_id
            type:
            - 'null'
            - string
            default: null
            doc: The run whose task started this one.
          - name: repairs
            type: long
            default: 0
            doc: How often the run has been repaired.
          - name: backfill
            type:
            - 'null'
            - string
            default: null
            doc: The id of the backfill that it belongs to.
          - name: triggers_others
            type: boolean
            default: true
            doc: False if its outlets and its end start nothing.
          - name: key
            type:
            - 'null'
            - string
            default: null
            doc: Whom or what the run is about, such as a customer or an order.
          - name: timezone
            type:
            - 'null'
            - string
            default: null
            doc: The zone of its dates, if a schedule, an asset or the run that started it gives one.
          - name: period
            type:
            - 'null'
            - string
            default: null
            doc: hour, day, week, month or year, if the run is for the period that its partition names.
          - name: dated_by
            type:
              type: array
              items: string
            default: []
            doc: The workflows whose runs passed its logical time on to it, first to last.
    RunStatus.json:
      name: RunStatus
      summary: With `status_format = "json"`.
      contentType: application/json
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        type: object
        required:
        - id
        - time
        - workflow
        - run_id
        - state
        - version
        - logical_time
        properties:
          id:
            type: string
            description: Unique to this event.
          time:
            type: string
            format: date-time
          workflow:
            type: string
          run_id:
            type: string
          state:
            type: string
            enum:
            - queued
            - running
            - success
            - failed
            - cancelled
            - skipped
          version:
            type: string
            description: Of the workflow's graph and code.
          logical_time:
            type: string
            format: date-time
          params:
            description: The JSON itself, where Avro has its text.
          partition:
            oneOf:
            - type: 'null'
            - type: string
          events:
            description: The JSON itself, where Avro has its text.
          events_blob:
            oneOf:
            - type: 'null'
            - type: object
              required:
              - id
              - digest
              - size
              - partition
              - offset
              properties:
                id:
                  type: string
                digest:
                  type: string
                size:
                  type: integer
                partition:
                  type: integer
                offset:
                  type: integer
            description: Where the events are, when they exceed 48 KiB.
          reason:
            oneOf:
            - type: 'null'
            - type: string
            description: Why the run is in this state, for people.
          parent_run_id:
            oneOf:
            - type: 'null'
            - type: string
            description: The run whose task started this one.
          repairs:
            type: integer
            description: How often the run has been repaired.
          backfill:
            oneOf:
            - type: 'null'
            - type: string
            description: The id of the backfill that it belongs to.
          triggers_others:
            type: boolean
            description: False if its outlets and its end start nothing.
          key:
            oneOf:
            - type: 'null'
            - type: string
            description: Whom or what the run is about, such as a customer or an order.
          timezone:
            oneOf:
            - type: 'null'
            - type: string
            description: The zone of its dates, if a schedule, an asset or the run that started it gives
              one.
          period:
            oneOf:
            - type: 'null'
            - type: string
            description: hour, day, week, month or year, if the run is for the period that its partition
              names.
          dated_by:
            type: array
            items:
              type: string
            description: The workflows whose runs passed its logical time on to it, first to last.
    TaskStatus.v1:
      name: TaskStatus
      summary: Avro, after the ten bytes c301231334d321554a93.
      contentType: application/avro
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: TaskStatus
          namespace: headrace
          doc: 'A task changed state. One run''s events are in order. Topic: task-status.'
          fields:
          - name: id
            type: string
            doc: Unique to this event.
          - name: time
            type:
              type: long
              logicalType: timestamp-micros
          - name: workflow
            type: string
          - name: run_id
            type: string
          - name: task
            type: string
            doc: 'The display name, with an index for each map or loop around it: load[3].'
          - name: state
            type:
              type: enum
              name: TaskState
              symbols:
              - pending
              - queued
              - running
              - waiting
              - success
              - failed
              - timed_out
              - skipped
              - upstream_failed
              - cancelled
          - name: node
            type: string
            doc: With indexes, the task's address in the graph.
          - name: indexes
            type:
              type: array
              items: long
          - name: version
            type: string
            doc: Of the code that this attempt runs.
          - name: attempts
            type: long
            default: 0
          - name: repairs
            type: long
            default: 0
          - name: within
            type:
              type: array
              items: string
            default: []
            doc: The maps and loops that the task is inside, outermost first.
          - name: starts_over
            type: boolean
            default: false
            doc: A repair has discarded all that was inside this map or loop.
          - name: retry_at
            type:
            - 'null'
            - type: long
              logicalType: timestamp-micros
            default: null
            doc: When the next attempt is due, if this one failed and is retried.
          - name: result
            type:
            - 'null'
            - string
            default: null
            doc: JSON text, unless it is in result_blob.
          - name: result_blob
            type:
            - 'null'
            - type: record
              name: Blob
              fields:
              - name: id
                type: string
              - name: digest
                type: string
              - name: size
                type: long
              - name: partition
                type: long
              - name: offset
                type: long
            default: null
            doc: Where the result is, when it exceeds 48 KiB.
          - name: values
            type:
            - 'null'
            - string
            default: null
            doc: A JSON object of the values that the task set, unless it is in values_blob.
          - name: values_blob
            type:
            - 'null'
            - Blob
            default: null
          - name: error
            type:
            - 'null'
            - string
            default: null
            doc: What went wrong in the latest attempt.
          - name: reason
            type:
            - 'null'
            - string
            default: null
            doc: Why the task is in this state, for people.
    TaskStatus.v2:
      name: TaskStatus
      summary: Avro, after the ten bytes c3013e3e1e85fd5007f9.
      contentType: application/avro
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: TaskStatus
          namespace: headrace
          doc: 'A task changed state. One run''s events are in order. Topic: task-status.'
          fields:
          - name: id
            type: string
            doc: Unique to this event.
          - name: time
            type:
              type: long
              logicalType: timestamp-micros
          - name: workflow
            type: string
          - name: run_id
            type: string
          - name: task
            type: string
            doc: 'The display name, with an index for each map or loop around it: load[3].'
          - name: state
            type:
              type: enum
              name: TaskState
              symbols:
              - pending
              - queued
              - running
              - waiting
              - success
              - failed
              - timed_out
              - skipped
              - upstream_failed
              - cancelled
          - name: node
            type: string
            doc: With indexes, the task's address in the graph.
          - name: indexes
            type:
              type: array
              items: long
          - name: version
            type: string
            doc: Of the code that this attempt runs.
          - name: attempts
            type: long
            default: 0
          - name: repairs
            type: long
            default: 0
          - name: within
            type:
              type: array
              items: string
            default: []
            doc: The maps and loops that the task is inside, outermost first.
          - name: starts_over
            type: boolean
            default: false
            doc: A repair has discarded all that was inside this map or loop.
          - name: retry_at
            type:
            - 'null'
            - type: long
              logicalType: timestamp-micros
            default: null
            doc: When the next attempt is due, if this one failed and is retried.
          - name: result
            type:
            - 'null'
            - string
            default: null
            doc: JSON text, unless it is in result_blob.
          - name: result_blob
            type:
            - 'null'
            - type: record
              name: Blob
              fields:
              - name: id
                type: string
              - name: digest
                type: string
              - name: size
                type: long
              - name: partition
                type: long
              - name: offset
                type: long
            default: null
            doc: Where the result is, when it exceeds 48 KiB.
          - name: values
            type:
            - 'null'
            - string
            default: null
            doc: A JSON object of the values that the task set, unless it is in values_blob.
          - name: values_blob
            type:
            - 'null'
            - Blob
            default: null
          - name: error
            type:
            - 'null'
            - string
            default: null
            doc: What went wrong in the latest attempt.
          - name: reason
            type:
            - 'null'
            - string
            default: null
            doc: Why the task is in this state, for people.
          - name: emitted
            type:
              type: array
              items: string
            default: []
            doc: On success, the first 100 assets that the task's code emitted.
    TaskStatus.json:
      name: TaskStatus
      summary: With `status_format = "json"`.
      contentType: application/json
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        type: object
        required:
        - id
        - time
        - workflow
        - run_id
        - task
        - state
        - node
        - indexes
        - version
        properties:
          id:
            type: string
            description: Unique to this event.
          time:
            type: string
            format: date-time
          workflow:
            type: string
          run_id:
            type: string
          task:
            type: string
            description: 'The display name, with an index for each map or loop around it: load[3].'
          state:
            type: string
            enum:
            - pending
            - queued
            - running
            - waiting
            - success
            - failed
            - timed_out
            - skipped
            - upstream_failed
            - cancelled
          node:
            type: string
            description: With indexes, the task's address in the graph.
          indexes:
            type: array
            items:
              type: integer
          version:
            type: string
            description: Of the code that this attempt runs.
          attempts:
            type: integer
          repairs:
            type: integer
          within:
            type: array
            items:
              type: string
            description: The maps and loops that the task is inside, outermost first.
          starts_over:
            type: boolean
            description: A repair has discarded all that was inside this map or loop.
          retry_at:
            oneOf:
            - type: 'null'
            - type: string
              format: date-time
            description: When the next attempt is due, if this one failed and is retried.
          result:
            description: The JSON itself, where Avro has its text.
          result_blob:
            oneOf:
            - type: 'null'
            - type: object
              required:
              - id
              - digest
              - size
              - partition
              - offset
              properties:
                id:
                  type: string
                digest:
                  type: string
                size:
                  type: integer
                partition:
                  type: integer
                offset:
                  type: integer
            description: Where the result is, when it exceeds 48 KiB.
          values:
            description: The JSON itself, where Avro has its text.
          values_blob:
            oneOf:
            - type: 'null'
            - type: object
              required:
              - id
              - digest
              - size
              - partition
              - offset
              properties:
                id:
                  type: string
                digest:
                  type: string
                size:
                  type: integer
                partition:
                  type: integer
                offset:
                  type: integer
          error:
            oneOf:
            - type: 'null'
            - type: string
            description: What went wrong in the latest attempt.
          reason:
            oneOf:
            - type: 'null'
            - type: string
            description: Why the task is in this state, for people.
          emitted:
            type: array
            items:
              type: string
            description: On success, the first 100 assets that the task's code emitted.
    Alert.v1:
      name: Alert
      summary: Avro, after the ten bytes c30157412cd877a22c73.
      contentType: application/avro
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: Alert
          namespace: headrace
          doc: 'Something about a workflow needs attention, whether or not it has a run. Topic: alerts.'
          fields:
          - name: id
            type: string
          - name: time
            type:
              type: long
              logicalType: timestamp-micros
          - name: workflow
            type: string
          - name: state
            type: string
            doc: late, slow, stale, fresh, trigger_error, trigger_ok or records_lost.
          - name: reason
            type: string
          - name: run_id
            type:
            - 'null'
            - string
            default: null
          - name: triggers
            type:
              type: array
              items: string
            default: []
            doc: Those that are missing, or that it is about.
          - name: task
            type:
            - 'null'
            - string
            default: null
          - name: node
            type:
            - 'null'
            - string
            default: null
    Alert.json:
      name: Alert
      summary: With `status_format = "json"`.
      contentType: application/json
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        type: object
        required:
        - id
        - time
        - workflow
        - state
        - reason
        properties:
          id:
            type: string
          time:
            type: string
            format: date-time
          workflow:
            type: string
          state:
            type: string
            description: late, slow, stale, fresh, trigger_error, trigger_ok or records_lost.
          reason:
            type: string
          run_id:
            oneOf:
            - type: 'null'
            - type: string
          triggers:
            type: array
            items:
              type: string
            description: Those that are missing, or that it is about.
          task:
            oneOf:
            - type: 'null'
            - type: string
          node:
            oneOf:
            - type: 'null'
            - type: string
    TaskLog.v1:
      name: TaskLog
      summary: Avro, after the ten bytes c3016ae924dd35a2403c.
      contentType: application/avro
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: TaskLog
          namespace: headrace
          doc: 'A piece of what an attempt wrote to stdout and stderr. Topic: task-logs.'
          fields:
          - name: time
            type:
              type: long
              logicalType: timestamp-micros
          - name: workflow
            type: string
          - name: run_id
            type: string
          - name: task
            type: string
          - name: attempt
            type: long
          - name: position
            type: long
            doc: Grows with each piece of a task's output; a repeated position is a repeated record.
          - name: text
            type: string
    DeadLetter.v1:
      name: DeadLetter
      summary: Avro, after the ten bytes c301c47990e91318d340.
      contentType: application/avro
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        schemaFormat: application/vnd.apache.avro;version=1.9.0
        schema:
          type: record
          name: DeadLetter
          namespace: headrace
          doc: 'A record that a service could not act on, and why. Topic: dead-letters.'
          fields:
          - name: id
            type: string
          - name: time
            type:
              type: long
              logicalType: timestamp-micros
          - name: service
            type: string
          - name: reason
            type: string
          - name: source_topic
            type:
            - 'null'
            - string
            default: null
          - name: source_partition
            type:
            - 'null'
            - long
            default: null
          - name: source_offset
            type:
            - 'null'
            - long
            default: null
          - name: value
            type:
            - 'null'
            - bytes
            default: null
            doc: The record as it was, unless it is in value_blob.
          - name: value_blob
            type:
            - 'null'
            - type: record
              name: Blob
              fields:
              - name: id
                type: string
              - name: digest
                type: string
              - name: size
                type: long
              - name: partition
                type: long
              - name: offset
                type: long
            default: null
