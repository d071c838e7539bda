import { DataSourcePicker } from '@grafana/runtime';
import { Alert, Button, Field, Input, LinkButton, SecretInput, Stack } from '@grafana/ui';
import React, { useState } from 'react';

import { WithSettings } from '../Configured';
import { navigation } from '../place';
import { addressFault, loadSettings, messageOf, saveSettings, type Settings, type TokenName } from '../settings';
import { check, type Verdict } from './check';

const WIDTH = 60;
const TOKENS: Array<[name: TokenName, label: string, description: string]> = [
  ['viewerToken', 'Viewer token', "OUTRIDER_VIEWER_TOKEN, or the file viewer_token in Outrider's data directory."],
  ['operatorToken', 'Operator token', 'OUTRIDER_OPERATOR_TOKEN, or the file operator_token. Without it nobody can stop, hold or resume from Grafana.'],
];

export default function ConfigPage() {
  return <WithSettings>{(settings) => <Form initial={settings} />}</WithSettings>;
}

function Form({ initial }: { initial: Settings }) {
  const [{ url, tempoUid, hasToken }, setSettings] = useState(initial);
  // Those that were typed or reset. An empty one is saved too, which removes it.
  const [tokens, setTokens] = useState<Partial<Record<TokenName, string>>>({});
  const [verdict, setVerdict] = useState<Verdict>();
  const [busy, setBusy] = useState(false);
  const change = (part: Partial<Settings>) => setSettings((settings) => ({ ...settings, ...part }));

  async function saveAndTest(): Promise<Verdict> {
    const address = url.trim().replace(/\/+$/, '');
    const fault = addressFault(address) || ((tokens.viewerToken ?? hasToken.viewerToken) ? '' : 'The viewer token is required.');
    if (fault) {
      throw new Error(fault);
    }
    await saveSettings({ url: address, tempoUid }, tokens);
    setTokens({});
    try {
      const saved = await loadSettings();
      setSettings(saved);
      return await check(saved);
    } catch (error) {
      return { severity: 'warning', title: 'Saved, but not tested', text: messageOf(error) };
    }
  }

  async function submit(event: React.SyntheticEvent) {
    event.preventDefault();
    setBusy(true);
    setVerdict(undefined);
    setVerdict(await saveAndTest().catch((error): Verdict => ({ severity: 'error', title: 'Nothing was saved', text: messageOf(error) })));
    setBusy(false);
  }

  return (
    <form onSubmit={submit} style={{ maxWidth: 720 }}>
      <Field label="Address" description="Outrider's web port, as Grafana's server reaches it.">
        <Input id="outrider-url" width={WIDTH} placeholder="http://outrider:4380" value={url} onChange={(event) => change({ url: event.currentTarget.value })} />
      </Field>
      {TOKENS.map(([name, label, description]) => (
        <Field key={name} label={label} description={description}>
          <SecretInput
            id={`outrider-${name}`}
            width={WIDTH}
            autoComplete="new-password"
            isConfigured={!!hasToken[name] && tokens[name] === undefined}
            value={tokens[name] ?? ''}
            onChange={(event) => setTokens({ ...tokens, [name]: event.currentTarget.value.trim() })}
            onReset={() => setTokens({ ...tokens, [name]: '' })}
          />
        </Field>
      ))}
      <Field label="Tempo data source" description="Gives each trajectory a link to its trace." htmlFor="outrider-tempo">
        <DataSourcePicker
          inputId="outrider-tempo"
          type="tempo"
          noDefault
          width={WIDTH}
          current={tempoUid || null}
          onChange={({ uid }) => change({ tempoUid: uid })}
          onClear={() => change({ tempoUid: '' })}
        />
      </Field>
      <Stack direction="column" gap={2}>
        <Stack>
          <Button type="submit" disabled={busy}>
            Save and test
          </Button>
          {verdict && verdict.severity !== 'error' && (
            // Grafana takes the app for disabled until it is loaded anew, which a link with a target does.
            <LinkButton variant="secondary" href={navigation.href('trajectories')} target="_self">
              Open Outrider
            </LinkButton>
          )}
        </Stack>
        {verdict && (
          <Alert severity={verdict.severity} title={verdict.title}>
            {verdict.text}
          </Alert>
        )}
      </Stack>
    </form>
  );
}
