-- Databricks notebook source
USE CATALOG IDENTIFIER(:catalog);

CREATE OR REPLACE TABLE gold.revenue AS
SELECT country, sum(amount) AS revenue FROM silver.orders GROUP BY country;
