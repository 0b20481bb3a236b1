//! What people can ask for in a comment.

use crate::{comment::is_report, forge::Comment};

/// Whether the comment begins with `!plan` and the whole hash. A prefix of the hash could match
/// another commit, and a later line could be a quotation.
pub fn allows_plan_of(comment: &Comment, commit: &str) -> bool {
    let mut words = comment.body.split_whitespace();
    words.next() == Some("!plan")
        && words.next().is_some_and(|hash| hash.eq_ignore_ascii_case(commit))
}

pub fn asks_for_replan(comment: &Comment) -> bool {
    let mut own_lines = comment.body.lines().filter(|line| !line.trim_start().starts_with('>'));
    !is_report(&comment.body) && own_lines.any(|line| line.contains("!replan"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::forge::User;

    fn comment(body: &str) -> Comment {
        Comment {
            id: String::new(),
            author: User { id: String::new(), name: String::new() },
            body: body.into(),
        }
    }

    #[test]
    fn only_a_command_with_the_whole_hash_vouches_and_no_quotation_counts() {
        let commit = "ab".repeat(20);
        assert!(allows_plan_of(
            &comment(&format!(" !plan {}\r\nthanks", commit.to_uppercase())),
            &commit
        ));
        for body in [
            "!plan".to_owned(),
            format!("!plan {}", &commit[..39]),
            format!("> !plan {commit}"),
            format!("Do not !plan {commit}"),
        ] {
            assert!(!allows_plan_of(&comment(&body), &commit), "{body}");
        }
        assert!(asks_for_replan(&comment("The state has moved, !replan please")));
        assert!(!asks_for_replan(&comment("> Comment !replan to plan again\n\nI see")));
    }
}
