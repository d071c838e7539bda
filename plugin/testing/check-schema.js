// node testing/check-schema.js SCHEMA MANIFEST...: prints what is wrong with each plugin.json, and fails if anything is.
import { readFileSync } from 'node:fs';

import Ajv from 'ajv';

const read = (path) => JSON.parse(readFileSync(path, 'utf8'));
const [schema, ...manifests] = process.argv.slice(2);
const ajv = new Ajv({ allErrors: true, strict: false, validateFormats: false, validateSchema: false, unicodeRegExp: false });
const validate = ajv.compile(read(schema));
for (const path of manifests.filter((path) => !validate(read(path)))) {
  validate(read(path));
  console.error(`${path}: ${ajv.errorsText(validate.errors)}`);
  process.exitCode = 1;
}
