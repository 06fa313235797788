//! `tidegate budgets`

use super::operator::{Operator, ask};
use crate::admin::Action;
use crate::cli::{Context, output};
use crate::limit::Usage;

#[derive(clap::Args)]
pub struct Args {
    /// Only the budgets of this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, operator: &Operator, context: &Context) -> anyhow::Result<()> {
    let mut budgets = ask!(operator, Action::ListBudgets => Budgets);
    // A remote gateway applies its own config.
    if context.remote().is_none() {
        let config = context.config()?;
        budgets = budgets.into_iter().filter_map(|usage| usage.as_configured(config)).collect();
    }
    budgets.retain(|usage| args.rule.as_ref().is_none_or(|rule| *rule == usage.rule));
    if args.json {
        output::json_lines(budgets)?;
    } else if budgets.is_empty() {
        output::note("No budget with anything spent matches.");
    } else {
        output::table(&["RULE", "FOR", "SPENT", "LEFT", "MOST", "WINDOW"], budgets.into_iter().map(row))?;
    }
    Ok(())
}

fn row(Usage { rule, scope, used, max, window }: Usage) -> Vec<String> {
    // Approvers can agree to exceed a budget.
    let left = max.saturating_sub(used).max(0.into());
    let [used, left, max] = [used, left, max].map(|amount| amount.normalize().to_string());
    vec![rule, scope, used, left, max, window.to_string()]
}
