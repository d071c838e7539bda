// A shadow root for the sidecar's components: no style gets in or out, but for Grafana's theme as variables.
import type { GrafanaTheme2 } from '@grafana/data';
import { useTheme2 } from '@grafana/ui';
import React, { type CSSProperties, type ReactNode, useEffect, useRef } from 'react';

import ownStyles from './styles.css';

// Found at build time, so that a new page brings its styles along. The shared ones in styles/ come first.
const sheets = import.meta.webpackContext('#ui-folder', { regExp: /^\.\/(?!styles\/standalone).*\.css$/ });
const isShared = (name: string) => Number(name.startsWith('./styles/'));
const names = sheets.keys().sort((one, other) => isShared(other) - isShared(one));
const STYLES = [...names.map((name) => sheets(name)), ownStyles].join('\n');

interface Props {
  /** Draws into the element, and returns what undoes that. A new function draws anew. */
  fill(element: HTMLElement): () => void;
  /** React's part, for the components' `<slot>`. */
  children?: ReactNode;
}

export function Enclosure({ fill, children }: Props) {
  const host = useRef<HTMLDivElement>(null);
  const theme = useTheme2();
  useEffect(() => {
    const root = host.current!.shadowRoot ?? host.current!.attachShadow({ mode: 'open' });
    const style = Object.assign(document.createElement('style'), { textContent: STYLES });
    const element = Object.assign(document.createElement('div'), { className: 'enclosure' });
    for (const type of ['keydown', 'keypress', 'keyup']) {
      element.addEventListener(type, keepFromShortcuts);
    }
    root.replaceChildren(style, element);
    return fill(element);
  }, [fill]);
  return (
    <div ref={host} style={{ height: '100%', ...variables(theme) }}>
      {children}
    </div>
  );
}

/** Seen from outside, a key typed in a field seems pressed on the page, where Grafana has shortcuts such as `g h`. */
function keepFromShortcuts(event: Event) {
  const target = event.target as Element;
  if (target.getRootNode() instanceof ShadowRoot && target.closest('input, textarea, select, dialog')) {
    event.stopPropagation();
  }
}

function variables({ colors, typography, visualization, isDark }: GrafanaTheme2): CSSProperties {
  const values = {
    scheme: colors.mode,
    font: typography.fontFamily,
    mono: typography.fontFamilyMonospace,
    canvas: colors.background.canvas,
    surface: colors.background.primary,
    raised: colors.background.secondary,
    border: colors.border.weak,
    text: colors.text.primary,
    muted: colors.text.secondary,
    blue: colors.text.link,
    green: colors.success.text,
    amber: colors.warning.text,
    red: colors.error.text,
    violet: visualization.getColorByName(isDark ? 'light-purple' : 'dark-purple'),
    teal: isDark ? '#5dd0dc' : '#076570', // Grafana's themes have none
  };
  return Object.fromEntries(Object.entries(values).map(([name, value]) => [`--outrider-${name}`, value]));
}
