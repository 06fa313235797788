//! Whether a change helped: a sign-flip permutation test on the pass rates, paired by case.
//!
//! Runs of one case are not independent, so each case gives one number: its pass rate after, less its rate before.
//! If nothing changed, each number is as likely to have the other sign. The interval holds the shifts that the test
//! does not reject. Its ends are quantiles of the means of subsets of the numbers, so it always agrees with the verdict.

use std::collections::HashMap;

use serde::Serialize;

use super::score::{CaseResult, Score};

/// The chance of each wrong verdict when nothing changed is at most one in this many.
const ODDS: usize = 40;
/// With fewer changed cases, even all of them going one way is more likely than that.
pub const MIN_CHANGED: usize = 6;
/// Up to this many cases, every subset is tried. With more, as many subsets are drawn at random.
const MAX_EXACT: usize = 13;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Better,
    Worse,
    NotEnoughEvidence,
}

#[derive(Serialize)]
pub struct Comparison {
    pub verdict: Verdict,
    /// The mean change of a case's pass rate, from -1 to 1, and its 95% interval.
    pub difference: f64,
    pub interval: [f64; 2],
    /// The cases that have a complete run on both sides.
    pub paired: usize,
    /// The worst first.
    pub changed: Vec<Change>,
}

#[derive(Serialize)]
pub struct Change {
    pub case: String,
    pub before: Score,
    pub after: Score,
}

impl Comparison {
    pub fn of(before: &[CaseResult], after: &[CaseResult]) -> Self {
        let before: HashMap<_, _> = before.iter().map(|result| (&result.case, result.passed())).collect();
        let pair = |result: &CaseResult| {
            let (before, after) = (*before.get(&result.case)?, result.passed());
            Some((after.rate()? - before.rate()?, Change { case: result.case.clone(), before, after }))
        };
        let mut pairs: Vec<_> = after.iter().filter_map(pair).collect();
        let differences: Vec<_> = pairs.iter().map(|(difference, _)| *difference).collect();
        let interval = interval(&differences);
        pairs.retain(|(difference, _)| *difference != 0.0);
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self {
            verdict: Verdict::of(interval),
            difference: rounded(differences.iter().sum::<f64>() / differences.len().max(1) as f64),
            interval,
            paired: differences.len(),
            changed: pairs.into_iter().map(|(_, change)| change).collect(),
        }
    }
}

impl Verdict {
    fn of([low, high]: [f64; 2]) -> Self {
        if low > 0.0 {
            Self::Better
        } else if high < 0.0 {
            Self::Worse
        } else {
            Self::NotEnoughEvidence
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Better => "Better",
            Self::Worse => "Worse",
            Self::NotEnoughEvidence => "Not enough evidence",
        }
    }
}

fn interval(differences: &[f64]) -> [f64; 2] {
    let subsets = 1usize << differences.len().min(MAX_EXACT);
    // A fixed seed: the same runs always get the same verdict.
    let mut random = fastrand::Rng::with_seed(0);
    let mut means = Vec::with_capacity(subsets);
    for subset in 1..subsets {
        let (mut sum, mut count) = (0.0, 0u32);
        for (at, difference) in differences.iter().enumerate() {
            if if differences.len() <= MAX_EXACT { (subset >> at) & 1 == 1 } else { random.bool() } {
                (sum, count) = (sum + difference, count + 1);
            }
        }
        means.push(rounded(sum / f64::from(count.max(1))));
    }
    let Some(tail) = (subsets / ODDS).checked_sub(1) else { return [-1.0, 1.0] };
    let high = means.len() - 1 - tail;
    [tail, high].map(|rank| *means.select_nth_unstable_by(rank, f64::total_cmp).1)
}

/// Without the error of adding fractions, which would turn a tie into a win, and without a negative zero.
fn rounded(number: f64) -> f64 {
    (number * 1e9).round() / 1e9 + 0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_matches_worked_examples() {
        // Of the 64 ways to sign six cases, one is all up: 1.6%. Of 32 ways for five, one is 3.1%.
        assert_eq!(interval(&[1.0; MIN_CHANGED - 1]), [-1.0, 1.0]);
        assert_eq!(interval(&[0.2, 0.4, 0.4, 0.6, 0.8, 1.0]), [0.2, 1.0]);
        // Seven cases leave three of 128 in each tail: the means of {0.1}, {0.1, 0.2}, and {0.2} or {0.1, 0.3}.
        assert_eq!(interval(&[0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]), [0.2, 0.6]);
        // The sign test gives 9 of 10 a chance of 11/1024, and 8 of 10 a chance of 56/1024.
        let verdict =
            |up, down, same| Verdict::of(interval(&[vec![1.0; up], vec![-1.0; down], vec![0.0; same]].concat()));
        assert_eq!(verdict(9, 1, 0), Verdict::Better);
        assert_eq!(verdict(8, 2, 0), Verdict::NotEnoughEvidence);
        // Cases that did not change are no evidence either way.
        assert_eq!(verdict(0, 6, 30), Verdict::Worse);
        assert_eq!(verdict(0, 5, 30), Verdict::NotEnoughEvidence);
        assert_eq!(verdict(0, 0, 0), Verdict::NotEnoughEvidence);
    }

    /// The share of 1,000 simulated comparisons that get a verdict. Each case has its own chance of passing. With
    /// `linked`, all runs of a case on one side go the same way, as they do at a low temperature.
    fn share_with_verdict(cases: usize, runs: usize, gain: f64, linked: bool) -> f64 {
        let mut random = fastrand::Rng::with_seed(7);
        let mut difference = || {
            let (chance, draws) = (random.f64(), if linked { 1 } else { runs });
            let mut rate = |chance: f64| (0..draws).filter(|_| random.f64() < chance).count() as f64 / draws as f64;
            rate(chance + gain) - rate(chance)
        };
        let mut has_verdict = || {
            let differences: Vec<_> = (0..cases).map(|_| difference()).collect();
            Verdict::of(interval(&differences)) != Verdict::NotEnoughEvidence
        };
        (0..1000).filter(|_| has_verdict()).count() as f64 / 1000.0
    }

    #[test]
    fn a_list_compared_with_itself_rarely_gets_a_verdict() {
        for (cases, runs, linked) in [(3, 20, false), (10, 5, false), (10, 20, false), (10, 5, true), (20, 5, false)] {
            let share = share_with_verdict(cases, runs, 0.0, linked);
            println!("no change, {cases} cases, {runs} runs, linked {linked}: {share}");
            assert!(share <= 0.05);
        }
    }

    #[test]
    fn a_large_gain_is_seen() {
        let share = share_with_verdict(10, 10, 0.4, false);
        println!("a gain of up to 40 points, 10 cases, 10 runs: {share}");
        assert!(share > 0.8);
    }
}
