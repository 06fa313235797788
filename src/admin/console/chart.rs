//! The overview's figures, and bar charts as plain shapes in a box of 100 by 100.

use std::time::Duration;

use super::show;
use crate::analysis::report::{self, Group, Percentiles, Spread, counted, millis, number};
use crate::audit::Entry;
use crate::units::Time;

const SLOTS: usize = 60;

/// Tool calls over a stretch of time.
pub struct Traffic {
    pub from: Time,
    slot: Duration,
    slots: Vec<Tally>,
    pub total: Tally,
    /// The refusals in `total` that the log has only as a count.
    pub counted: u64,
}

#[derive(Default)]
pub struct Tally {
    /// By [`Group`].
    calls: [u64; Group::ALL.len()],
    micros: Spread,
}

pub struct Chart {
    /// What a full bar stands for.
    pub top: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub time: Time,
    pub x: f64,
    pub y: f64,
    pub height: f64,
    pub tone: &'static str,
    pub title: String,
}

impl Tally {
    fn add(&mut self, group: Group, calls: u64, millis: Option<f64>) {
        self.calls[group as usize] += calls;
        millis.into_iter().for_each(|millis| self.micros.add((millis * 1000.0) as u64));
    }

    pub fn count(&self) -> u64 {
        self.calls.iter().sum()
    }

    pub fn of(&self, group: Group) -> String {
        number(self.calls[group as usize])
    }

    pub fn median(&self) -> String {
        self.latency().map_or_else(|| "–".into(), |latency| millis(latency.p50))
    }

    fn latency(&self) -> Option<Percentiles> {
        self.micros.percentiles(1000.0)
    }
}

impl Traffic {
    pub fn new(now: Time, span: Duration) -> Self {
        let slots = std::iter::repeat_with(Tally::default).take(SLOTS).collect();
        Self { from: now - span, slot: span / SLOTS as u32, slots, total: Tally::default(), counted: 0 }
    }

    pub fn add(&mut self, entry: &Entry) {
        let (group, calls, millis) = match entry {
            Entry::Call(call) if !report::is_tool_call(call) => return,
            Entry::Call(call) => (Group::of(call.outcome), 1, report::latency_ms(call)),
            Entry::Event(event) => {
                let count = report::counted_refusals(event);
                self.counted += count;
                (Group::Refused, count, None)
            }
        };
        let slot = (entry.time() - self.from).to_std().unwrap_or_default().div_duration_f64(self.slot) as usize;
        self.slots[slot.min(SLOTS - 1)].add(group, calls, millis);
        self.total.add(group, calls, millis);
    }

    /// The times at the start, the middle and the end of the axis.
    pub fn ticks(&self) -> [Time; 3] {
        [0, SLOTS / 2, SLOTS].map(|slots| self.from + self.slot * slots as u32)
    }

    pub fn outcomes(&self) -> Chart {
        let top = round_up(self.slots.iter().map(Tally::count).max().unwrap_or(0) as f64);
        let bars = self.stack(top, |slot| {
            let part = |group: Group| {
                let calls = slot.calls[group as usize];
                (calls as f64, show::group_tone(group), format!("{} {}", counted(calls, "call"), group.words()))
            };
            Group::ALL.map(part).into()
        });
        Chart { top: number(top as u64), bars }
    }

    pub fn latency(&self) -> Chart {
        let top = round_up(self.slots.iter().filter_map(Tally::latency).map(|it| it.p95).fold(0.0, f64::max));
        let bars = self.stack(top, |slot| {
            let Some(Percentiles { p50, p95, .. }) = slot.latency() else { return Vec::new() };
            vec![(p50, "info", format!("median {}", millis(p50))), (p95 - p50, "plain", format!("p95 {}", millis(p95)))]
        });
        Chart { top: millis(top), bars }
    }

    /// `parts` gives a slot's amounts from the bottom up, each with its tone and title.
    fn stack(&self, top: f64, parts: impl Fn(&Tally) -> Vec<(f64, &'static str, String)>) -> Vec<Bar> {
        let mut bars = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            let (x, mut y) = (100.0 * index as f64 / SLOTS as f64, 100.0);
            for (amount, tone, title) in parts(slot).into_iter().filter(|(amount, ..)| *amount > 0.0) {
                let height = 100.0 * amount / top;
                y -= height;
                bars.push(Bar { time: self.from + self.slot * index as u32, x, y, height, tone, title });
            }
        }
        bars
    }
}

/// The next of 1, 2, 5, 10, 20 and so on.
fn round_up(most: f64) -> f64 {
    let power = 10f64.powf(most.max(1.0).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|step| step * power).find(|top| *top >= most).unwrap_or(10.0 * power)
}
