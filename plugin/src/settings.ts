// The app's settings. Grafana tells a browser only whether a token is set.
import { config, getBackendSrv } from '@grafana/runtime';

export type TokenName = 'viewerToken' | 'operatorToken';

export interface Settings {
  enabled: boolean;
  url: string;
  tempoUid: string;
  hasToken: Partial<Record<TokenName, boolean>>;
}

interface Stored {
  enabled?: boolean;
  jsonData?: { url?: string; tempoUid?: string } | null;
  secureJsonFields?: Settings['hasToken'] | null;
}

const SETTINGS_URL = `/api/plugins/${PLUGIN_ID}/settings`;
const QUIETLY = { showErrorAlert: false, showSuccessAlert: false };

/** Asked anew each time: the `meta` that Grafana hands a page stays as it was until a reload. */
export async function loadSettings(): Promise<Settings> {
  const stored = await getBackendSrv().get<Stored>(SETTINGS_URL, undefined, undefined, QUIETLY);
  const { url = '', tempoUid = '' } = stored.jsonData ?? {};
  return { enabled: !!stored.enabled, url, tempoUid, hasToken: stored.secureJsonFields ?? {} };
}

/** Enables the app too. A token that is left out stays as it is. */
export async function saveSettings(jsonData: Stored['jsonData'], secureJsonData: Partial<Record<TokenName, string>>) {
  await getBackendSrv().post(SETTINGS_URL, { enabled: true, pinned: true, jsonData, secureJsonData }, QUIETLY);
}

export function addressFault(url: string): string {
  // The proxy would drop a user or a query, and joins the path on as it is.
  return /^https?:\/\/[^\s@?#/]+(\/[^\s?#]*[^\s?#/])?$/i.test(url)
    ? ''
    : "Outrider's address must look like http://outrider:4380, with no user, query or slash at the end.";
}

export function whyUnusable({ enabled, url, hasToken }: Settings): string {
  if (!url || !hasToken.viewerToken) {
    return "The plugin needs Outrider's address and its viewer token.";
  }
  return enabled ? addressFault(url) : 'The Outrider app is not enabled.';
}

/** Only for the buttons' sake. What enforces the role is the routes in plugin.json. */
export function whyReadOnly({ hasToken }: Settings): string {
  if (!['Editor', 'Admin'].includes(config.bootData.user.orgRole)) {
    return 'Only an Editor or an Admin of this Grafana organization may do this.';
  }
  return hasToken.operatorToken ? '' : "The plugin has no operator token. A Grafana admin can add it on Outrider's Configuration page.";
}

/** Grafana's own requests fail with a plain object. */
export function messageOf(error: unknown): string {
  const { message, data, status } = error as { message?: string; data?: { message?: string }; status?: number };
  return data?.message ?? message ?? `Grafana answered ${status ?? 'nothing'}.`;
}
