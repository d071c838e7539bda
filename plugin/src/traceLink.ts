// The link from a trace to its trajectory.
import manifest from './plugin.json';
import { APP_PATH } from './place';

/** The trace view's header gives the trace itself. Explore's toolbar gives its queries and their result. */
interface Context {
  traceID?: string;
  data?: { traceFrames?: ReadonlyArray<{ fields: ReadonlyArray<{ name: string; values: readonly unknown[] }> }> };
}

export const traceLink = {
  ...manifest.extensions.addedLinks[0],
  icon: 'sitemap' as const,
  path: `${APP_PATH}/trajectories`,
  configure(context: Context | undefined) {
    const shown = context?.data?.traceFrames?.[0]?.fields.find(({ name }) => name === 'traceID')?.values[0];
    const id = context?.traceID ?? shown;
    // Tempo may leave out leading zeros.
    const isTrace = typeof id === 'string' && /^[0-9a-f]{1,32}$/i.test(id);
    return isTrace ? { path: `${APP_PATH}/trajectories/${id.toLowerCase().padStart(32, '0')}` } : undefined;
  },
};
