// Follows @grafana/create-plugin's build: webpack and SWC make AMD modules, and Grafana provides the shared packages.
// `make plugin` runs it, after `outrider generate` has written the dashboards to build/.
import { readdirSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { crc32 } from 'node:zlib';

import CopyPlugin from 'copy-webpack-plugin';
import webpack from 'webpack';

const here = (path) => resolve(import.meta.dirname, path);
const UI = here('../web/outrider_web/ui');
const DASHBOARDS = here('build/dashboards');
const VERSION = readFileSync(here('../pyproject.toml'), 'utf8').match(/^version = "(.+)"/m)[1];
// Grafana expects a signed plugin's id to begin with the signer's organization.
const ORG = process.env.PLUGIN_ORG || 'outrider';
const ID = `${ORG}-agents-app`;

function manifest(source) {
  const text = String(source).replaceAll('outrider-agents-', `${ORG}-agents-`);
  return JSON.parse(text.replace('%VERSION%', VERSION).replace('%TODAY%', new Date().toISOString().slice(0, 10)));
}

function appManifest(source) {
  const app = manifest(source);
  const dashboards = readdirSync(DASHBOARDS).map((file) => {
    const { title, uid } = JSON.parse(readFileSync(resolve(DASHBOARDS, file), 'utf8'));
    const name = `${title.replace('Outrider / ', '')} dashboard`;
    return { type: 'dashboard', name, uid, path: `dashboards/${file}`, role: 'Viewer', addToNav: true };
  });
  // The menu has this order.
  app.includes.splice(app.includes.findIndex(({ name }) => name === 'Configuration'), 0, ...dashboards);
  return app;
}

// An upgrade replaces an included dashboard only if its revision differs.
const dashboard = (source) => ({ ...JSON.parse(source), revision: crc32(source) >>> 1 });
const asJson = (make) => (source) => JSON.stringify(make(source), null, 2);

export default {
  mode: 'production',
  context: here('src'),
  entry: { module: './module.tsx', 'panel/module': './panel/module.tsx' },
  devtool: 'source-map',
  externals: ['react', /^@grafana\/(data|runtime|ui)$/],
  resolve: { extensions: ['.ts', '.tsx', '.js'], alias: { '#ui': UI, '#ui-folder': UI } },
  module: {
    rules: [
      {
        test: /\.tsx?$/,
        loader: 'swc-loader',
        // Classic JSX needs only `react`. Grafana provides `react/jsx-runtime` from 11.6.11, and a bundled one fits one React.
        options: { jsc: { target: 'es2022', parser: { syntax: 'typescript', tsx: true }, transform: { react: { runtime: 'classic' } } } },
      },
      { test: /\.css$/, type: 'asset/source' },
    ],
  },
  output: {
    clean: true,
    path: here(`dist/${ID}`),
    library: { type: 'amd' },
    chunkFilename: '[name].js?_cache=[contenthash]',
    // Relative to Grafana's <base>, and so right under a sub-path too.
    publicPath: `public/plugins/${ID}/`,
    uniqueName: ID,
  },
  plugins: [
    new webpack.DefinePlugin({ PLUGIN_ID: JSON.stringify(ID) }),
    new CopyPlugin({
      patterns: [
        { from: 'plugin.json', transform: asJson(appManifest) },
        { from: 'panel/plugin.json', to: 'panel', transform: asJson(manifest) },
        { from: DASHBOARDS, to: 'dashboards', transform: asJson(dashboard) },
        ...['img', 'panel/img'].map((to) => ({ from: resolve(UI, 'logo.svg'), to })),
        'README.md',
        here('../LICENSE'),
        here('../CHANGELOG.md'),
      ],
    }),
  ],
};
