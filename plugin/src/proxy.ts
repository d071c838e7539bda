// The way to the sidecar, through Grafana's plugin proxy. Each failure on that way gets words that say what to do.
import { config, getBackendSrv } from '@grafana/runtime';

import { ApiError, createApi } from '#ui/api.js';

import type { Settings } from './settings';

const REMEDY = "A Grafana admin can correct it on Outrider's Configuration page.";

/** `operator/` has one route, with which the Configuration page tries the operator token. */
export function sidecarApi({ url: address }: Settings, area: 'api' | 'operator' = 'api', remedy = REMEDY) {
  return createApi(`${config.appSubUrl}/api/plugin-proxy/${PLUGIN_ID}/${area}/`, async (url, init) => {
    let reply = await send(url, init);
    if (reply.status === 401 && !(await sidecarError(reply))) {
      // Grafana's own client renews the session when this is refused, or else leads to the sign-in.
      await getBackendSrv().get('/api/login/ping').catch(() => {});
      reply = await send(url, init);
    }
    const token = init.method === 'POST' || area === 'operator' ? 'operator' : 'viewer';
    const fault = await faultOf(reply, address, token, remedy);
    if (fault) {
      throw new ApiError(reply.status, fault.trim());
    }
    return reply;
  });
}

// Not Grafana's client, which cannot stream before 11.6 and takes the sidecar's 401 for an expired session.
function send(url: string, init: RequestInit): Promise<Response> {
  // Another tab may have switched the session to another organization.
  const headers = { ...init.headers, 'X-Grafana-Org-Id': String(config.bootData.user.orgId) };
  return fetch(url, { ...init, headers }).catch((error: Error) => {
    throw new ApiError(0, error.name === 'TimeoutError' ? 'Neither Grafana nor Outrider answered in time. Check that both are running.' : 'The connection to Grafana is lost.');
  });
}

/** The sidecar's failures have `error`, and Grafana's `message`. */
async function sidecarError(reply: Response): Promise<boolean> {
  const body = await reply.clone().json().catch(() => null);
  return typeof body?.error === 'string' && !body.message;
}

async function faultOf(reply: Response, address: string, token: string, remedy: string): Promise<string> {
  const { status } = reply;
  const notOutrider = `What answers at ${address} is not Outrider's web port, which is 4380 by default. ${remedy}`;
  if (reply.ok) {
    return /json|csv|event-stream/.test(reply.headers.get('content-type') ?? '') ? '' : notOutrider;
  }
  if (await sidecarError(reply)) {
    const source = `OUTRIDER_${token.toUpperCase()}_TOKEN, or the file ${token}_token in its data directory`;
    return status === 401 || status === 403 ? `Outrider refused the plugin's ${token} token. It must be the sidecar's ${source}. ${remedy}` : '';
  }
  switch (status) {
    case 401:
      return 'Your Grafana session has expired. Reload the page to sign in again.';
    case 403:
      return `Grafana refused this: it needs the ${token === 'viewer' ? 'Viewer' : 'Editor'} role. Ask a Grafana admin for it.`;
    case 404:
    case 405:
      return notOutrider;
    case 502:
    case 503:
    case 504:
      return `Grafana cannot reach Outrider at ${address}. Check that it is running, and that Grafana's server can connect to that address.`;
    default:
      return `The request to Outrider failed (${status}). Grafana's log has the cause.`;
  }
}
