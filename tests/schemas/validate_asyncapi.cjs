// Judge a document with AsyncAPI's own parser. .ci/validate installs it and runs this.
const { readFileSync } = require("node:fs");
const { Parser, DiagnosticSeverity } = require("@asyncapi/parser");
const { AvroSchemaParser } = require("@asyncapi/avro-schema-parser");

const file = process.argv[2];
new Parser({ schemaParsers: [AvroSchemaParser()] })
  .parse(readFileSync(file, "utf8"))
  .then(({ document, diagnostics }) => {
    const faults = diagnostics.filter((each) => each.severity === DiagnosticSeverity.Error);
    for (const fault of faults) console.error(`${file}: ${fault.path.join(".")}: ${fault.message}`);
    if (faults.length || !document) process.exit(1);
    console.log(`${file}: ${document.channels().length} channels are valid`);
  });
