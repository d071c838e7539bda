import type { InterpolateFunction } from '@grafana/data';

export interface Options {
  mode: 'active' | 'calls';
  /** As `scopeKey` spells them. None means all. */
  scopes: string[];
  environment: string;
  tenant: string;
  seconds: number;
}

export const DEFAULTS: Options = { mode: 'active', scopes: [], environment: '$environment', tenant: '$tenant', seconds: 5 };

/** A field that was cleared in the panel's editor leaves its option there, but without a value. */
export function withDefaults(options: Partial<Options>): Options {
  return { ...DEFAULTS, ...Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined && value !== null)) };
}

/** The names that an option allows: a variable's values, or its own text. Undefined allows any. */
export function namesIn(option: string, replaceVariables: InterpolateFunction): string[] | undefined {
  if (!option.startsWith('$')) {
    return option ? [option] : undefined;
  }
  // Grafana calls the formatter neither for a variable that the dashboard lacks, nor for All with a custom value.
  let names: string[] | undefined;
  replaceVariables(option, undefined, (value: string | string[]) => {
    names = [value].flat();
    return '';
  });
  return names;
}
