use super::*;
use crate::settings::ProcessSettings;

fn queue(limit: usize, shares: &[(&str, usize, Option<usize>)]) -> Queue {
    let runner =
        ProcessSettings { program: "".into(), engine: None, kubeconfig: None, lifeline: None };
    let mut settings = Settings { concurrent_runs: limit, ..Settings::local("".into(), runner) };
    for &(name, weight, ceiling) in shares {
        settings
            .behaviour
            .namespaces
            .insert(name.into(), NamespaceShare { weight, ceiling, storage: 1 });
    }
    Queue::new(&settings)
}

fn join(queue: &Queue, namespace: &str, count: usize) -> Vec<Ticket> {
    Vec::from_iter((0..count).map(|_| queue.join(namespace, Trigger::Created)))
}

fn slots(tickets: &mut [Ticket]) -> usize {
    tickets.iter_mut().map(Ticket::standing).filter(Option::is_none).count()
}

#[test]
fn a_namespace_alone_gets_nearly_every_slot_and_the_rest_wait_for_those_without_one() {
    let queue = queue(24, &[]);
    let (mut busy, mut second) = (join(&queue, "busy", 30), join(&queue, "second", 30));
    let mut others = ["c", "d", "e"].map(|name| queue.join(name, Trigger::DriftCheck));
    assert_eq!([slots(&mut busy), slots(&mut second), slots(&mut others)], [21, 1, 2]);
}

#[test]
fn contested_slots_are_shared_by_weight_up_to_a_ceiling() {
    let queue = queue(16, &[("heavy", 3, None), ("capped", 9, Some(2))]);
    let blockers = Vec::from_iter((0..16).map(|_| queue.admit("other")));
    let mut all = ["usual", "heavy", "capped"].map(|name| join(&queue, name, 20));
    drop(blockers);
    assert_eq!(all.each_mut().map(|tickets| slots(tickets)), [3, 9, 2]);
    assert!(queue.describe(all[2][2].standing().unwrap()).contains("which runs at most 2 at once"));
}

#[test]
fn namespaces_take_turns_and_in_each_applies_come_before_plans_and_those_before_checks() {
    let queue = queue(1, &[]);
    let blocker = queue.admit("other");
    let requests = [
        ("busy", Trigger::DriftCheck),
        ("busy", Trigger::SourceChanged),
        ("busy", Trigger::Requested),
        ("busy", Trigger::Approved),
        ("quiet", Trigger::DriftCheck),
    ];
    let mut tickets =
        Vec::from_iter(requests.iter().map(|(name, why)| queue.join(name, *why)).enumerate());
    drop(blocker);
    let order = std::iter::from_fn(|| {
        let called = tickets.iter_mut().position(|(_, ticket)| ticket.standing().is_none())?;
        Some(tickets.remove(called).0)
    });
    assert_eq!(Vec::from_iter(order), [3, 4, 2, 1, 0]);
    assert_eq!(queue.loads(), []);
}

#[test]
fn a_waiting_run_knows_its_place_and_leaving_frees_no_slot() {
    let queue = queue(1, &[]);
    let mut tickets = join(&queue, "a", 40);
    drop(tickets.remove(1));
    let mut said = |index: usize| queue.describe(tickets[index].standing().unwrap());
    assert!(
        said(1).starts_with("Queued at place 1 in its namespace, since the manager runs at most 1")
    );
    assert!(
        said(10).contains("place 10 ")
            && said(11).contains("from 11 to 30")
            && said(38).contains("from 31 to 90")
    );
}

#[test]
fn an_idle_run_frees_its_slot_but_not_its_room_under_a_ceiling() {
    for (ceiling, expected) in [(None, 2), (Some(1), 1)] {
        let queue = queue(1, &[("a", 1, ceiling)]);
        let mut tickets = join(&queue, "a", 3);
        tickets[0].set_idle(true);
        assert_eq!(slots(&mut tickets), expected);
        tickets[0].set_idle(false);
        drop(tickets);
        assert_eq!(queue.loads(), []);
    }
}

#[test]
fn runners_that_go_silent_and_return_are_bounded_and_leave_the_kept_slots() {
    let queue = queue(8, &[]);
    let mut busy = join(&queue, "busy", 30);
    (0..16).for_each(|index| busy[index].set_idle(true));
    assert_eq!(slots(&mut busy), 16);
    (0..16).for_each(|index| busy[index].set_idle(false));
    assert_eq!(slots(&mut ["quiet", "late"].map(|name| queue.join(name, Trigger::Created))), 1);
}
