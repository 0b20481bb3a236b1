//! Encrypting records with the operator's keys.
//!
//! A sealed record is a format byte, a salt, and AES-256-GCM under a key that HKDF-SHA256 derives
//! from the salt. Its path is authenticated too, so it cannot be passed off as another's.

use std::{fmt, io};

use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
    rand::{SecureRandom, SystemRandom},
};

use crate::Error;

const FORMAT: u8 = 1;
const SALT_BYTES: usize = 32;
const KEY_BYTES: usize = 32;

/// At least one key. The first encrypts.
#[derive(Clone)]
pub struct Keys(Vec<Vec<u8>>);

/// Each record has a key of its own, so the nonce need not vary.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

fn derive(key: &[u8], salt: &[u8]) -> Option<LessSafeKey> {
    let extracted = Salt::new(HKDF_SHA256, salt).extract(key);
    let derived = extracted.expand(&[b"nigari archive"], &AES_256_GCM).ok()?;
    Some(LessSafeKey::new(UnboundKey::from(derived)))
}

impl Keys {
    /// Reads one key from each line. Blank lines and those that start with `#` are skipped.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let lines = text.split(['\r', '\n']).map(str::trim);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let keys = lines.map(|line| hex::decode(line).ok().filter(|key| key.len() == KEY_BYTES));
        let keys = keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty());
        keys.map(Self)
            .ok_or("each key is a line of 64 hex digits; make one with `openssl rand -hex 32`")
    }

    /// Encrypts the record that is to be stored at `path`.
    pub fn seal(&self, path: &str, mut plain: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut salt = [0; SALT_BYTES];
        let key = SystemRandom::new().fill(&mut salt).ok().and_then(|()| derive(&self.0[0], &salt));
        key.and_then(|key| key.seal_in_place_append_tag(nonce(), Aad::from(path), &mut plain).ok())
            .ok_or_else(|| io::Error::other("failed to encrypt"))?;
        plain.splice(..0, [FORMAT].into_iter().chain(salt));
        Ok(plain)
    }

    /// Decrypts the record that was read from `path`.
    pub fn open(&self, path: &str, sealed: &[u8]) -> Result<Vec<u8>, Error> {
        let unusable = |why| Error::Record { path: path.to_owned(), why };
        let parts = sealed.strip_prefix(&[FORMAT]).and_then(|it| it.split_at_checked(SALT_BYTES));
        let (salt, body) =
            parts.ok_or_else(|| unusable("has a format that this release cannot read"))?;
        let opened = self.0.iter().find_map(|key| {
            let mut plain = body.to_vec();
            let length =
                derive(key, salt)?.open_in_place(nonce(), Aad::from(path), &mut plain).ok()?.len();
            plain.truncate(length);
            Some(plain)
        });
        opened
            .ok_or_else(|| unusable("was changed, or fits none of the keys in --archive-key-file"))
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keys")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_opens_only_whole_under_its_path_with_any_key_that_has_sealed() {
        let (old, new) = ("ab".repeat(32), "CD".repeat(32));
        let sealed = Keys::parse(&old).unwrap().seal("a", b"hunter2".into()).unwrap();
        assert!(!sealed.windows(7).any(|it| it == b"hunter2"));
        let rotated = Keys::parse(&format!("# keys\r\n{new} \r\n\r\n{old}")).unwrap();
        assert_eq!(rotated.open("a", &sealed).unwrap(), b"hunter2");
        assert!(rotated.open("b", &sealed).is_err());
        assert!(rotated.open("a", &sealed[..sealed.len() - 1]).is_err());
        assert!(Keys::parse(&new).unwrap().open("a", &sealed).is_err());
        assert!(["", "password", &old[2..]].iter().all(|it| Keys::parse(it).is_err()));
    }

    #[test]
    fn fuzzed_files_give_keys_that_work_and_fuzzed_records_never_open() {
        let file = format!("# keys\r\n{}\r\n{}\n", "ab".repeat(32), "CD".repeat(32));
        nigari_testing::text(&[&file], |text| {
            if let Ok(keys) = Keys::parse(text) {
                assert_eq!(keys.open("a", &keys.seal("a", b"x".into()).unwrap()).unwrap(), b"x");
            }
        });
        let keys = Keys::parse(&file).unwrap();
        let sealed = keys.seal("a", b"hunter2".into()).unwrap();
        nigari_testing::bytes(&[&sealed], |it| {
            assert_eq!(keys.open("a", it).is_ok(), it == sealed)
        });
    }
}
