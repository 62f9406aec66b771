//! What `plan` and `apply` are told of debts that no task can pay.

use clap::Args;
use fabprov_fleet::config::{Graph, Project, suggest};
use fabprov_fleet::engine::DebtOrders;
use fabprov_model::error::{Error, Result};

#[derive(Args)]
pub struct DebtOptions {
    /// Let the task NEW pay what the hosts owe under the name OLD
    #[arg(long, value_name = "OLD=NEW")]
    pay_debt: Vec<String>,

    /// Forget what the hosts owe under this name
    #[arg(long, value_name = "TASK")]
    drop_debt: Vec<String>,
}

impl DebtOptions {
    pub fn orders(&self, project: &Project) -> Result<DebtOrders> {
        let tasks =
            || project.graphs().iter().flat_map(Graph::tasks).map(|task| task.name.as_str());
        let mut orders =
            DebtOrders { drop: self.drop_debt.iter().cloned().collect(), ..DebtOrders::default() };
        for order in &self.pay_debt {
            let (old, new) = order.split_once('=').unwrap_or((order, order));
            if !tasks().any(|task| task == new) {
                return Err(Error::new(format!(
                    "--pay-debt {order}: there is no task named `{new}`"
                ))
                .hint(suggest(new, tasks())));
            }
            orders.pay.insert(old.into(), new.into());
        }
        Ok(orders)
    }
}
