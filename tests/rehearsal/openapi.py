"""Checks requests and answers against a provider's own OpenAPI description.

The descriptions are not ours to redistribute. Where they are absent, nothing is checked.
"""

import json
import re
from functools import cache
from pathlib import Path

import yaml
from jsonschema import Draft202012Validator

FOLDER = Path(__file__).parents[3] / "shared/data/provider-apis"
_CONVERSIONS = {"integer": int, "array": lambda text: text.split(","), "boolean": json.loads}


@cache
def description(name: str) -> "Description | None":
    file = FOLDER / name
    return Description(yaml.load(file.read_bytes(), yaml.CSafeLoader)) if file.exists() else None


class Description:
    def __init__(self, document) -> None:
        self._document, self._validator = document, Draft202012Validator(document)

    def request_faults(self, method, path, query, body) -> list[str]:
        if (operation := self._operation(method, path)) is None:
            return ["no such operation"]
        described = (self._resolved(each) for each in operation.get("parameters", ()))
        parameters = {each["name"]: each for each in described if each["in"] == "query"}
        required = {name for name, each in parameters.items() if each.get("required")}
        faults = [f"unknown parameter {name}" for name in query.keys() - parameters.keys()]
        faults += [f"missing parameter {name}" for name in required - query.keys()]
        for name in query.keys() & parameters.keys():
            schema = self._resolved(parameters[name]["schema"])
            faults += self._faults(schema, _CONVERSIONS.get(schema.get("type"), str)(query[name]))
        if "requestBody" not in operation:
            return faults + ["it takes no body"] * (body is not None)
        schema = self._resolved(operation["requestBody"]["content"]["application/json"]["schema"])
        if "properties" in schema:  # a field that is merely ignored is a fault of ours too
            faults += [
                f"unknown field {name}" for name in body or () if name not in schema["properties"]
            ]
        return faults + self._faults(schema, body)

    def answer_faults(self, method, path, status, body) -> list[str]:
        answers = self._operation(method, path)["responses"]
        if (answer := answers.get(str(status), answers.get("default"))) is None:
            return [f"it never answers {status}"]
        content = next(iter(self._resolved(answer).get("content", {}).values()), None)
        return self._faults(content["schema"], body) if content else ["a body"] * (body is not None)

    def describes(self, method, path, status) -> bool:
        return str(status) in self._operation(method, path)["responses"]

    def _operation(self, method, path):
        paths = self._document["paths"]
        for template in sorted(paths, key=lambda template: template.count("{")):
            if re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), path):
                return paths[template].get(method.lower())
        return None

    def _resolved(self, node):
        if "$ref" not in node:
            return node
        found = self._document
        for part in node["$ref"].split("/")[1:]:
            found = found[part]
        return found

    def _faults(self, schema, value) -> list[str]:
        errors = self._validator.evolve(schema=schema).iter_errors(value)
        return [f"{error.json_path}: {error.message}" for error in errors]
