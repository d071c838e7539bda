import grafana from '@grafana/eslint-config';
import { defineConfig, globalIgnores } from 'eslint/config';

export default defineConfig([
  globalIgnores(['build', 'dist', 'testing/oldest']),
  // Grafana's rules name no files, and by itself ESLint reads only JavaScript.
  { files: ['**/*.{js,ts,tsx}'], extends: [grafana], rules: { 'react/prop-types': 'off' } },
]);
