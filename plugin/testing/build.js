// Bundles host.tsx twice: with the oldest supported Grafana's packages and React, and with the newest.
import { cpSync } from 'node:fs';
import { resolve } from 'node:path';

import { build } from 'esbuild';

const here = (...path) => resolve(import.meta.dirname, ...path);
const SHARED = ['@grafana/data', '@grafana/runtime', '@grafana/ui', 'react', 'react-dom'];

for (const [name, folder] of Object.entries({ oldest: here('oldest'), newest: here('..') })) {
  const outdir = here('../build/hosts', name);
  await build({
    entryPoints: [here('host.tsx')],
    outdir,
    bundle: true,
    // An alias is resolved in the working directory.
    absWorkingDir: folder,
    alias: Object.fromEntries(SHARED.map((shared) => [shared, shared])),
    // React's development build reports what its production build lets pass. `define` is for the plugin alone.
    define: { 'process.env.NODE_ENV': '"development"', global: 'window', define: 'undefined' },
    loader: { '.ttf': 'empty' },
    external: ['monaco-editor'],
    logLevel: 'error',
  });
  cpSync(resolve(folder, 'node_modules/@grafana/ui/dist/public/img'), resolve(outdir, 'img'), { recursive: true });
}
