//! One host's debts during a run: which of those in its journals are this project's, and what
//! becomes of them. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_protocol::{Debt, Journal, Journals, Origin};

/// A task of this run, as one that might pay a debt.
pub struct Payer {
    pub origin: Origin,
    /// Its `on_change`.
    pub causes: BTreeSet<String>,
}

/// What the operator says of debts that no task can pay.
#[derive(Clone, Debug, Default)]
pub struct DebtOrders {
    /// From the name in the journal to the task that pays it.
    pub pay: BTreeMap<String, String>,
    pub drop: BTreeSet<String>,
}

#[derive(Default)]
pub struct Debts {
    /// This project's, by task.
    own: BTreeMap<String, Debt>,
    pub unproven: BTreeSet<String>,
    pub stopped_by: BTreeSet<String>,
    /// The `after` hook is owed.
    pub is_out: bool,
    /// All else that the journals hold. It is written back as it was.
    others: Journals,
    /// Whether this project's part goes to root's journal.
    kept_by_root: bool,
}

impl Payer {
    /// Besides the name, two of three must agree. So a project may move, or edit the task, or
    /// rename its causes, and another project's task of that name is still not taken for it.
    fn owes(&self, debt: &Debt) -> bool {
        let has_cause = !self.causes.is_disjoint(&debt.causes);
        let Some(origin) = &debt.origin else { return has_cause };
        let same_inventory = origin.inventory == self.origin.inventory;
        let same_definition = origin.definition == self.origin.definition;
        [has_cause, same_inventory, same_definition].iter().filter(|agrees| **agrees).count() >= 2
    }
}

fn is_paid_by_a_boot(debt: &Debt, boot: &str) -> bool {
    debt.sealed && debt.boot != boot
}

impl Debts {
    /// `payer` looks a task of this host up by its name.
    pub fn open(
        mut journals: Journals,
        as_root: bool,
        boot: &str,
        orders: &DebtOrders,
        payer: impl Fn(&str) -> Option<Payer>,
    ) -> Self {
        let mut debts = Self::default();
        // An order to drop means a debt that no task can pay, and only otherwise the task's own.
        let is_own = |debt: &Debt| payer(&debt.task).is_some_and(|payer| payer.owes(debt));
        let all = journals.login.iter().chain([&journals.root]).flat_map(|journal| &journal.debts);
        let strays: BTreeSet<_> =
            all.filter(|debt| !is_own(debt)).map(|debt| debt.task.clone()).collect();

        let mut take_from = |journal: &mut Journal| {
            for debt in std::mem::take(&mut journal.debts) {
                let is_own = is_own(&debt);
                let task = if is_own { Some(&debt.task) } else { orders.pay.get(&debt.task) };
                if orders.drop.contains(&debt.task) && !(is_own && strays.contains(&debt.task)) {
                    continue;
                }
                match task.and_then(|task| Some((task.clone(), payer(task)?))) {
                    Some(_) if is_paid_by_a_boot(&debt, boot) => {}
                    Some((task, payer)) => {
                        debts.adopt(Debt { task, origin: Some(payer.origin), ..debt }, boot)
                    }
                    None => journal.debts.push(debt),
                }
            }
            let unproven = std::mem::take(&mut journal.unproven).into_iter();
            let (mut own, others) = unproven.partition(|task| payer(task).is_some());
            journal.unproven = others;
            debts.unproven.append(&mut own);
            debts.is_out |= std::mem::take(&mut journal.is_out);
        };
        let root_as_found = journals.root.clone();
        journals.login.iter_mut().for_each(&mut take_from);
        take_from(&mut journals.root);
        debts.kept_by_root = as_root || journals.login.is_none() || journals.root != root_as_found;
        if let Some(login) = &mut journals.login {
            debts.stopped_by.append(&mut login.stopped_by);
        }
        if debts.kept_by_root {
            debts.stopped_by.append(&mut journals.root.stopped_by);
        }
        Self { others: journals, ..debts }
    }

    /// Both journals may hold a debt of one task.
    fn adopt(&mut self, mut debt: Debt, boot: &str) {
        if let Some(mut twin) = self.own.remove(&debt.task) {
            debt.causes.append(&mut twin.causes);
            debt.sealed &= twin.sealed;
            debt.paid = &debt.paid & &twin.paid;
            if twin.boot == boot {
                debt.boot = twin.boot;
            }
        }
        self.own.insert(debt.task.clone(), debt);
    }

    pub fn is_kept_by_root(&self) -> bool {
        self.kept_by_root
    }

    /// As the host should have them.
    pub fn journals(&self) -> Journals {
        let mut journals = self.others.clone();
        let keeper = match &mut journals.login {
            Some(login) if !self.kept_by_root => login,
            _ => &mut journals.root,
        };
        keeper.debts.extend(self.own.values().cloned());
        keeper.unproven.extend(self.unproven.iter().cloned());
        keeper.is_out = self.is_out;
        keeper.stopped_by.extend(self.stopped_by.iter().cloned());
        journals
    }

    /// Those that are still owed, and belong to no task of this run.
    pub fn strays<'a>(&'a self, boot: &'a str) -> impl Iterator<Item = &'a Debt> {
        let journals = self.others.login.iter().chain([&self.others.root]);
        journals.flat_map(|journal| &journal.debts).filter(|debt| !is_paid_by_a_boot(debt, boot))
    }

    /// Whether tasks that are not this run's have left the host half done.
    pub fn has_unproven_of_others(&self) -> bool {
        self.others.login.iter().chain([&self.others.root]).any(|it| !it.unproven.is_empty())
    }

    pub fn is_owed(&self, task: &str) -> bool {
        self.own.contains_key(task)
    }

    /// The changes that `task` has yet to answer.
    pub fn causes(&self, task: &str) -> BTreeSet<String> {
        self.own.get(task).map(|debt| debt.causes.clone()).unwrap_or_default()
    }

    /// Like [`Self::causes`], for a reboot: a new boot has paid, whoever started it.
    pub fn reboot_causes(&self, task: &str, boot: &str) -> BTreeSet<String> {
        let unpaid = self.own.get(task).filter(|debt| debt.boot == boot);
        unpaid.map(|debt| debt.causes.clone()).unwrap_or_default()
    }

    pub fn owe(&mut self, task: &str, origin: Origin, cause: &str, boot: &str) {
        let mut causes = self.causes(task);
        causes.insert(cause.into());
        let debt = Debt {
            task: task.into(),
            causes,
            boot: boot.into(),
            sealed: false,
            paid: BTreeSet::new(),
            origin: Some(origin),
        };
        self.own.insert(task.into(), debt);
    }

    /// Takes back an [`Self::owe`] whose change never happened.
    pub fn forgive(&mut self, task: &str, cause: &str) {
        if let Some(debt) = self.own.get_mut(task) {
            debt.causes.remove(cause);
            if debt.causes.is_empty() {
                self.own.remove(task);
            }
        }
    }

    /// Work that the reboot `task` was waiting for is only being done now, so earlier boots were
    /// too early.
    pub fn renew(&mut self, task: &str, boot: &str) {
        if let Some(debt) = self.own.get_mut(task).filter(|debt| !debt.sealed) {
            debt.boot = boot.into();
        }
    }

    /// All work upstream of the reboot `task` has finished.
    pub fn seal(&mut self, task: &str) {
        if let Some(debt) = self.own.get_mut(task) {
            debt.sealed = true;
        }
    }

    pub fn has_item_paid(&self, task: &str, item: &str) -> bool {
        self.own.get(task).is_some_and(|debt| debt.paid.contains(item))
    }

    /// It counts until a new change puts the whole loop in debt again.
    pub fn pay_item(&mut self, task: &str, item: &str) {
        if let Some(debt) = self.own.get_mut(task) {
            debt.paid.insert(item.into());
        }
    }

    pub fn pay(&mut self, task: &str) {
        self.own.remove(task);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(inventory: &str, definition: &str) -> Origin {
        Origin { inventory: inventory.into(), definition: definition.into() }
    }

    /// The task `reboot` is owed to `config`, in boot `a`.
    fn owed(as_root: bool) -> Debts {
        let empty = Journals { login: Some(Journal::default()), root: Journal::default() };
        let mut debts = Debts::open(empty, as_root, "a", &DebtOrders::default(), |_| None);
        debts.owe("reboot", origin("here", "same"), "config", "a");
        debts
    }

    /// A project with one task: its name, its inventory, its definition and its cause.
    fn reopen(
        debts: &Debts,
        as_root: bool,
        boot: &str,
        orders: &DebtOrders,
        task: [&str; 4],
    ) -> Debts {
        let [name, inventory, definition, cause] = task;
        Debts::open(debts.journals(), as_root, boot, orders, |wanted| {
            let causes = [cause.to_owned()].into();
            (wanted == name).then(|| Payer { origin: origin(inventory, definition), causes })
        })
    }

    const SAME: [&str; 4] = ["reboot", "here", "same", "config"];
    const RENAMED: [&str; 4] = ["reboot_node", "here", "same", "config"];

    #[test]
    fn a_debt_follows_a_moved_or_edited_task_but_no_namesake() {
        for (task, is_own) in [
            (SAME, true),
            (["reboot", "moved", "same", "config"], true),
            (["reboot", "here", "edited", "config"], true),
            (["reboot", "here", "same", "renamed"], true),
            (["reboot", "elsewhere", "other", "config"], false),
            (["reboot", "elsewhere", "same", "other"], false),
            (["reboot", "here", "other", "other"], false),
            (RENAMED, false),
        ] {
            let debts = reopen(&owed(true), true, "a", &DebtOrders::default(), task);
            assert_eq!(debts.is_owed(task[0]), is_own, "{task:?}");
            assert_eq!(debts.strays("a").count(), usize::from(!is_own), "{task:?}");
            assert_eq!(debts.journals().root.debts.len(), 1, "{task:?}");
        }
    }

    #[test]
    fn a_debt_moves_to_root_s_journal_and_is_found_there_without_a_root_task() {
        let debts = reopen(&owed(false), true, "a", &DebtOrders::default(), SAME);
        assert_eq!(debts.journals(), owed(true).journals());
        let debts = reopen(&debts, false, "a", &DebtOrders::default(), SAME);
        assert!(debts.is_owed("reboot") && debts.is_kept_by_root());
        assert!(!reopen(&debts, false, "a", &DebtOrders::default(), RENAMED).is_kept_by_root());
    }

    #[test]
    fn the_operator_can_hand_a_stray_to_a_task_or_drop_it() {
        let pay = [("reboot".to_owned(), "reboot_node".to_owned())].into();
        let debts =
            reopen(&owed(true), true, "a", &DebtOrders { pay, ..DebtOrders::default() }, RENAMED);
        assert!(debts.is_owed("reboot_node") && debts.strays("a").count() == 0);

        let drop = DebtOrders { drop: ["reboot".to_owned()].into(), ..DebtOrders::default() };
        assert_eq!(
            reopen(&owed(true), true, "a", &drop, RENAMED).journals().root,
            Journal::default()
        );

        let namesake = ["reboot", "elsewhere", "other", "other"];
        let mut both = reopen(&owed(true), true, "a", &DebtOrders::default(), namesake);
        both.owe("reboot", origin("elsewhere", "other"), "other", "a");
        let debts = reopen(&both, true, "a", &drop, namesake);
        assert!(debts.is_owed("reboot") && debts.strays("a").count() == 0);
    }

    #[test]
    fn a_new_boot_pays_a_reboot_but_no_other_debt() {
        let debts = owed(true);
        assert_eq!(debts.reboot_causes("reboot", "a").len(), 1);
        assert!(debts.reboot_causes("reboot", "b").is_empty());
        assert_eq!(debts.causes("reboot").len(), 1);
    }

    #[test]
    fn a_boot_before_upstream_work_finished_pays_nothing() {
        let mut debts = owed(true);
        debts.renew("reboot", "b");
        assert_eq!(debts.reboot_causes("reboot", "b").len(), 1);
    }

    #[test]
    fn later_upstream_work_does_not_revive_a_paid_reboot() {
        let mut debts = owed(true);
        debts.seal("reboot");
        debts.renew("reboot", "b");
        assert!(debts.reboot_causes("reboot", "b").is_empty());
        assert_eq!(
            reopen(&debts, true, "b", &DebtOrders::default(), RENAMED).strays("b").count(),
            0
        );
    }

    #[test]
    fn a_change_that_never_happened_does_not_revive_a_paid_reboot() {
        let mut debts = owed(true);
        debts.seal("reboot");
        let mut debts = reopen(&debts, true, "b", &DebtOrders::default(), SAME);
        debts.owe("reboot", origin("here", "same"), "other", "b");
        debts.forgive("reboot", "other");
        assert!(debts.reboot_causes("reboot", "b").is_empty());
    }
}
