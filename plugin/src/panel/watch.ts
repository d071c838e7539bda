// Keeps a panel up to date. The dashboard's time range plays no part, since both modes show the present.
import { withQuery } from '#ui/api.js';
import { h, render } from '#ui/dom.js';
import { callsTable } from '#ui/lists/calls.js';
import { scopeKey, scopeOf } from '#ui/scopes.js';
import type { Api, Child, Context, Scope } from '#ui/types.js';
import { empty, linkTo, problem } from '#ui/widgets.js';

import { navigation } from '../place';
import { messageOf } from '../settings';
import type { Options } from './options';
import { orbits } from './orbit';

const MOST_BODIES = 100;

export interface Choice extends Pick<Options, 'mode' | 'scopes' | 'seconds'> {
  environments?: string[];
  tenants?: string[];
}

/** As the API takes them: empty for all. Undefined if the choice leaves none. */
async function scopesOf(api: Api, { scopes, environments, tenants }: Choice): Promise<string | undefined> {
  if (!environments && !tenants) {
    return scopes.join(',');
  }
  const known: Scope[] = scopes.length ? scopes.map(scopeOf) : (await api.get('scopes')).scopes;
  const left = known.filter(({ environment, tenant }) => (environments?.includes(environment) ?? true) && (tenants?.includes(tenant) ?? true));
  return left.map(scopeKey).join(',') || undefined;
}

async function view(api: Api, choice: Choice): Promise<Child> {
  const scopes = await scopesOf(api, choice);
  if (scopes === undefined) {
    return empty('Outrider has seen no trajectory in the chosen environment and tenant.');
  }
  const link: Context['link'] = (path, query, props, ...children) => linkTo(navigation, withQuery(path, { scopes, ...query }), props, children);
  return choice.mode === 'calls'
    ? callsTable({ link }, (await api.get('calls', { scopes })).calls)
    : orbits({ link }, await api.get('active', { scopes, limit: MOST_BODIES }));
}

export function watch(element: HTMLElement, api: Api, choice: Choice): () => void {
  let [timer, watching] = [0, true];
  const draw = (content: Child) => render(element, h('div.outrider.in-panel', null, content));
  async function update() {
    const { hidden } = document;
    if (!hidden) {
      // A failure takes the chart's place, which would otherwise pass for the present.
      draw(await view(api, choice).catch((error) => problem(messageOf(error))));
    }
    if (watching) {
      timer = window.setTimeout(update, Math.max(hidden ? 0 : choice.seconds, 1) * 1000);
    }
  }
  draw(empty('Loading…'));
  update();
  return () => {
    watching = false;
    clearTimeout(timer);
  };
}
