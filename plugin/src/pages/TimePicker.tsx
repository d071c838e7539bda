import { dateTime } from '@grafana/data';
import { locationService } from '@grafana/runtime';
import { TimeRangePicker, useTheme2 } from '@grafana/ui';
import React from 'react';

import { setTimeRange, timeRange, timeZone } from './time';

export function TimePicker() {
  const { typography } = useTheme2();
  const range = timeRange();
  const move = (from: number, to: number) => () => {
    const half = (range.to.valueOf() - range.from.valueOf()) / 2;
    setTimeRange({ from: dateTime(range.from.valueOf() + from * half), to: dateTime(range.to.valueOf() + to * half) });
  };
  return (
    <div style={{ fontSize: typography.body.fontSize }}>
      <TimeRangePicker
        value={range}
        timeZone={timeZone()}
        onChange={({ raw }) => setTimeRange(raw)}
        onChangeTimeZone={(timezone) => locationService.partial({ timezone })}
        onMoveBackward={move(-1, -1)}
        onMoveForward={move(1, 1)}
        onZoom={move(-1, 1)}
        isOnCanvas
      />
    </div>
  );
}
