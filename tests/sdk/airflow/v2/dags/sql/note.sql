SELECT '{{ execution_date.strftime("%Y/%m") }}', '{{ next_ds }}'
