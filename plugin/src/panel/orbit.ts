// The running trajectories as bodies on one ring per grade, beside the counts.
import { h } from '#ui/dom.js';
import { count, duration, plural, spent } from '#ui/format.js';
import type { ActiveTrajectory, Child, Context } from '#ui/types.js';

export interface Active {
  trajectories: ActiveTrajectory[];
  total: number;
  grades: Record<string, number>;
}

const RINGS = { heavy: 90, middle: 71, light: 52, unknown: 33 };
const [SMALLEST, LARGEST] = [3.5, 8];

export function orbits({ link }: Pick<Context, 'link'>, { trajectories, total, grades }: Active): Child {
  const dearest = Math.max(...trajectories.map((one) => one.cost_usd ?? 0)) || 1;

  function ring([grade, radius]: [string, number], turn: number) {
    // By age, so that a body keeps its neighbours from one update to the next.
    const bodies = trajectories.filter((one) => one.grade === grade).sort((one, other) => one.started_at.localeCompare(other.started_at));
    const room = Math.max((Math.PI * radius) / bodies.length, 1);
    return h('g', { 'data-tone': grade }, h('circle.ring', { r: radius, 'data-tone': grade }),
      bodies.map((one, index) => {
        const angle = (2 * Math.PI * index) / bodies.length + turn * 0.9 - 1;
        const size = SMALLEST + (LARGEST - SMALLEST) * Math.sqrt((one.cost_usd ?? 0) / dearest);
        const facts = [one.status, plural(one.llm_calls, 'model call'), spent(one.cost_usd, one.unpriced_calls), duration(one.elapsed_seconds)];
        const words = `${one.name}: ${facts.join(', ')}`;
        const place = { cx: radius * Math.cos(angle), cy: radius * Math.sin(angle), r: Math.min(size, room) };
        return link(`trajectories/${one.id}`, {}, { key: one.id, 'aria-label': words },
          h('title', null, words), h('circle.body', { ...place, 'data-waiting': one.status === 'waiting' }));
      }));
  }

  function counted(grade: string) {
    const parts = [h('span.grow', null, grade), ' ', h('strong', null, count(grades[grade]))];
    const props = { class: 'grade', 'data-tone': grade };
    return h('li', null, grades[grade] ? link('trajectories', { grade }, props, parts) : h('div', props, parts));
  }

  return h('div.orbits', null,
    h('svg.orbit', { viewBox: '-100 -100 200 200', role: 'group', 'aria-label': 'Active trajectories' },
      Object.entries(RINGS).map(ring),
      h('text.total', { y: 3 }, count(total)),
      h('text', { y: 14 }, total > trajectories.length ? `${trajectories.length} drawn` : 'active')),
    h('ul.grades', { 'aria-label': 'By grade' }, Object.keys(RINGS).map(counted)));
}
