//! Sets of CPUs in the kernel's list notation, such as `0-3,6`.

use std::fmt;

/// As many as Linux can be built for.
const MAX_CPUS: usize = 8192;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a CPU number below {MAX_CPUS} or a rising range of them, such as \"6\" or \"0-3\"")]
pub struct BadCpus(String);

/// One flag per CPU, up to the highest that was ever a member.
#[derive(Clone, Debug, Default)]
pub struct Cpus(Vec<bool>);

impl Cpus {
    /// The union of `lists`.
    pub fn parse(lists: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, BadCpus> {
        let number = |text: &str| {
            let is_plain = text.bytes().all(|byte| byte.is_ascii_digit());
            text.parse::<usize>().ok().filter(|cpu| is_plain && *cpu < MAX_CPUS)
        };
        let mut members = Vec::new();
        for list in lists {
            for item in list.as_ref().split(',') {
                let (first, last) = item.split_once('-').unwrap_or((item, item));
                let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
                let (first, last) = range.ok_or_else(|| BadCpus(item.chars().take(40).collect()))?;
                members.resize(members.len().max(last + 1), false);
                members[first..=last].fill(true);
            }
        }
        Ok(Self(members))
    }

    pub fn is_empty(&self) -> bool {
        !self.0.contains(&true)
    }

    pub fn without(mut self, others: &Self) -> Self {
        self.0.iter_mut().zip(&others.0).for_each(|(ours, theirs)| *ours &= !theirs);
        self
    }

    pub fn shared_with(&self, others: &Self) -> Self {
        Self(self.0.iter().zip(&others.0).map(|(ours, theirs)| ours & theirs).collect())
    }

    /// Such as `0-3` and `6`.
    pub fn ranges(&self) -> Vec<String> {
        let members: Vec<usize> = self.members().collect();
        let runs = members.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        runs.collect()
    }

    /// The daemon takes a range, but releases only the CPUs that it was given one by one.
    pub fn one_by_one(&self) -> Vec<String> {
        self.members().map(|cpu| cpu.to_string()).collect()
    }

    fn members(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().filter_map(|(cpu, is_member)| is_member.then_some(cpu))
    }
}

impl PartialEq for Cpus {
    fn eq(&self, other: &Self) -> bool {
        self.members().eq(other.members())
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.ranges().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(list: &str) -> Cpus {
        Cpus::parse([list]).unwrap()
    }

    #[test]
    fn sets_are_compared_and_printed_by_their_members() {
        let all = Cpus::parse(["0-17,36-53", "18-35", "54", "8191"]).unwrap();
        assert_eq!(all.to_string(), "0-54,8191");
        assert_eq!(all.clone().without(&cpus("0-1,3,8191")), cpus("4-54,2"));
        assert_eq!(all.shared_with(&cpus("53-60")).to_string(), "53-54");
        assert!(cpus("1").without(&all).is_empty());
    }

    #[test]
    fn anything_but_numbers_and_rising_ranges_is_refused() {
        for item in ["", "a", "-1", "+1", "3-1", "1-", "1-2-3", " 1", "8192", "0-99999999999999999999"] {
            assert_eq!(Cpus::parse(["0", item]), Err(BadCpus(item.into())));
        }
    }
}
