//! Randomness, hashes and encryption.

use aes::{
    Aes256, Block,
    cipher::{BlockDecrypt, BlockEncrypt, KeyInit},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use gtmpl_ng::helm_functions::HELM_FUNCTIONS;
use ring::rand::{SecureRandom, SystemRandom};

use super::{Arguments, Entry, in_library};
use crate::{budget, value::Outcome};

const BLOCK_BYTES: usize = 16;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("adler32sum", 1..=1, |it| {
        Ok(adler2::adler32_slice(it.text(0)?.as_bytes()).to_string().into())
    }),
    ("randBytes", 1..=1, |it| Ok(STANDARD.encode(random(it.count(0)?)?).into())),
    ("randInt", 2..=2, |it| match it.int(0)?..it.int(1)? {
        range if range.is_empty() => Err("the second number must be the larger".to_owned()),
        range => Ok(fastrand::i64(range).into()),
    }),
    ("bcrypt", 1..=1, |it| {
        let htpasswd = in_library(HELM_FUNCTIONS, "htpasswd").ok_or("it is not built in")?;
        let line =
            htpasswd.call(&Arguments { values: vec!["".into(), it.get(0).into()], ..*it })?;
        Ok(line.shown()?.trim_start_matches(':').into())
    }),
    ("encryptAES", 2..=2, |it| encrypt(&cipher(&it.text(0)?), it.text(1)?.as_bytes())),
    ("decryptAES", 2..=2, |it| {
        let plain = decrypt(&cipher(&it.text(0)?), &it.text(1)?);
        Ok(plain.ok_or("the text was not encrypted with this password")?.into())
    }),
];

pub(super) fn random(count: usize) -> Outcome<Vec<u8>> {
    budget::check_length(count)?;
    let mut bytes = vec![0; count];
    SystemRandom::new().fill(&mut bytes).map_err(|_| "the system gave no randomness")?;
    Ok(bytes)
}

/// As in Sprig, the key is the password itself, truncated or padded with zeros.
fn cipher(password: &str) -> Aes256 {
    let key: [u8; 32] = std::array::from_fn(|at| password.as_bytes().get(at).copied().unwrap_or(0));
    Aes256::new(&key.into())
}

fn xor(a: &[u8], b: &[u8]) -> Block {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// CBC with PKCS #7 padding. The random IV comes first.
fn encrypt(cipher: &Aes256, plain: &[u8]) -> Outcome {
    if plain.is_empty() {
        return Ok("".into());
    }
    let (mut sealed, padding) = (random(BLOCK_BYTES)?, BLOCK_BYTES - plain.len() % BLOCK_BYTES);
    for block in [plain, &vec![padding as u8; padding]].concat().chunks(BLOCK_BYTES) {
        let mut block = xor(block, &sealed[sealed.len() - BLOCK_BYTES..]);
        cipher.encrypt_block(&mut block);
        sealed.extend(block);
    }
    Ok(STANDARD.encode(sealed).into())
}

fn decrypt(cipher: &Aes256, text: &str) -> Option<String> {
    if text.is_empty() {
        return Some(String::new());
    }
    let sealed = STANDARD.decode(text.replace(['\r', '\n'], "")).ok()?;
    let (blocks, []) = sealed.as_chunks::<BLOCK_BYTES>() else { return None };
    let mut plain = Vec::from_iter(blocks.windows(2).flat_map(|pair| {
        let mut block = Block::from(pair[1]);
        cipher.decrypt_block(&mut block);
        xor(&block, &pair[0])
    }));
    plain.truncate(plain.len().checked_sub(usize::from(*plain.last()?))?);
    String::from_utf8(plain).ok()
}
