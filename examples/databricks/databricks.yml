bundle:
  name: orders

include:
  - resources/*.yml

variables:
  catalog:
    default: dev
  warehouse_id:
    lookup:
      warehouse: Shared warehouse

targets:
  dev:
    default: true
    mode: development
  prod:
    mode: production
    variables:
      catalog: main
