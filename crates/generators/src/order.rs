//! Orders members after their dependencies.

use std::collections::{HashMap, VecDeque};

use crate::{Fault, Member};

/// Takes the members of earlier stages out of each `after`. One that could never run becomes a fault.
pub(crate) fn by_dependency(members: Vec<Member>, faults: &mut Vec<Fault>) -> Vec<Member> {
    let stages: HashMap<_, _> = members.iter().map(|it| (it.key.clone(), it.stage)).collect();
    let mut valid = Vec::new();
    for mut member in members {
        match member.after.iter().find(|other| stages.get(other) > Some(&member.stage)) {
            Some(later) => {
                let why = format!("it depends on {}, of a later stage; move either", later.name);
                faults.push(member.into_fault(why));
            }
            None => {
                member.after.retain(|other| stages.get(other).is_none_or(|it| *it == member.stage));
                valid.push(member);
            }
        }
    }

    let index: HashMap<_, _> = valid.iter().enumerate().map(|(at, it)| (&it.key, at)).collect();
    let (mut unmet, mut dependants) = (vec![0; valid.len()], vec![Vec::new(); valid.len()]);
    for (at, member) in valid.iter().enumerate() {
        for dependency in member.after.iter().filter_map(|key| index.get(key)) {
            unmet[at] += 1;
            dependants[*dependency].push(at);
        }
    }
    let mut free = VecDeque::from_iter((0..valid.len()).filter(|at| unmet[*at] == 0));
    let (mut left, mut ordered) = (Vec::from_iter(valid.into_iter().map(Some)), Vec::new());
    while let Some(at) = free.pop_front() {
        ordered.extend(left[at].take());
        for dependant in &dependants[at] {
            unmet[*dependant] -= 1;
            free.extend((unmet[*dependant] == 0).then_some(*dependant));
        }
    }
    let why = "its dependencies lead into a cycle; take one out of dependsOn";
    faults.extend(left.into_iter().flatten().map(|member| member.into_fault(why.to_owned())));
    ordered
}
