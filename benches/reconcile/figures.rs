//! Rounds of measurements, and their comparison.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// An id and its entry in the results.
pub type Row = (String, Value);

/// Every round's value, by figure and then by contender.
#[derive(Default)]
pub struct Figures(BTreeMap<&'static str, BTreeMap<&'static str, Vec<f64>>>);

impl Figures {
    /// Each round takes the contenders in turn, starting one further on, so that drift favours nobody.
    pub async fn gather<const N: usize>(
        id: &str,
        contenders: Vec<&'static str>,
        mut measure: impl AsyncFnMut(&'static str) -> [(&'static str, f64); N],
    ) -> Self {
        let rounds = std::env::var("KUBECAST_BENCH_ROUNDS").map_or(5, |rounds| rounds.parse().unwrap());
        let mut figures = Self::default();
        for round in 0..rounds {
            for contender in contenders.iter().cycle().skip(round).take(contenders.len()) {
                let mut line = format!("{id} {}/{rounds}  {contender:<27}", round + 1);
                for (figure, value) in measure(contender).await {
                    line += &format!("  {value:.2} {figure}");
                    figures.0.entry(figure).or_default().entry(contender).or_default().push(value);
                }
                eprintln!("{line}");
            }
        }
        figures
    }

    pub fn median(&self, figure: &str, contender: &str) -> f64 {
        percentile(&self.0[figure][contender], 0.5)
    }

    /// A row for kubecast alone, whose ratio is a figure in its own unit.
    #[allow(dead_code, reason = "the firewall's benchmarks share this file")]
    pub fn absolute(&self, id: &str, unit: &str) -> Row {
        let (id, mut row) = self.row(id, unit, "kubecast", &["kubecast"]);
        (row["ratio"], row["against"]) = (self.median(unit, "kubecast").into(), format!("1 {unit}").into());
        (id, row)
    }

    /// Compares `ours` with whichever of `peers` has the lowest median `figure`.
    pub fn row(&self, id: &str, figure: &str, ours: &str, peers: &[&str]) -> Row {
        let best =
            peers.iter().min_by(|a, b| self.median(figure, a).total_cmp(&self.median(figure, b))).unwrap();
        let spread = |values: &Vec<f64>| json!({"median": percentile(values, 0.5), "min": percentile(values, 0.0), "max": percentile(values, 1.0), "rounds": values});
        let by_contender = |all: &BTreeMap<&str, Vec<f64>>| {
            Value::from_iter(all.iter().map(|(name, values)| (*name, spread(values))))
        };
        let figures = Value::from_iter(self.0.iter().map(|(figure, all)| (*figure, by_contender(all))));
        let ratio = self.median(figure, ours) / self.median(figure, best);
        (
            id.into(),
            json!({"ratio": ratio, "figure": figure, "ours": ours, "against": best, "figures": figures}),
        )
    }
}

pub fn percentile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}
