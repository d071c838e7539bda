import grafana from '@grafana/eslint-config';
import { defineConfig, globalIgnores } from 'eslint/config';

export default defineConfig([globalIgnores(['build', 'dist', 'testing/oldest']), grafana, { rules: { 'react/prop-types': 'off' } }]);
