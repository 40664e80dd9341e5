"""Judge the ScaledJobs in MANIFESTS by KEDA's own CRD: `validate_scaled_jobs.py CRD MANIFESTS`."""

import sys
from pathlib import Path

import jsonschema
import yaml


def strict(schema):
    """Refuses unknown fields, as `kubectl apply` does."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if "properties" in schema else {}
    # A pod template's metadata is left open in the CRD.
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        closed = {}
    return closed | {key: strict(value) for key, value in schema.items()}


if __name__ == "__main__":
    crd, manifests = (Path(name).read_text() for name in sys.argv[1:])
    versions = {each["name"]: each for each in yaml.safe_load(crd)["spec"]["versions"]}
    jobs = [each for each in yaml.safe_load_all(manifests) if each["kind"] == "ScaledJob"]
    if not jobs:
        sys.exit("There is no ScaledJob.")
    for job in jobs:
        schema = versions[job["apiVersion"].removeprefix("keda.sh/")]["schema"]["openAPIV3Schema"]
        for fault in jsonschema.Draft4Validator(strict(schema)).iter_errors(job):
            sys.exit(f"{job['metadata']['name']}: {fault.json_path}: {fault.message}")
        print(f"scaledjob/{job['metadata']['name']} is valid")
