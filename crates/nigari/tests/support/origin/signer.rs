//! An OpenPGP key for a stand-in's releases, by RFC 9580. The engines verify what it signs.

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{
    digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest},
    signature::{Ed25519KeyPair, KeyPair},
};

const CREATED: [u8; 4] = 1_700_000_000_u32.to_be_bytes();
const EDDSA: u8 = 22;
const CURVE: [u8; 10] = [9, 0x2b, 0x06, 0x01, 0x04, 0x01, 0xda, 0x47, 0x0f, 0x01];

pub struct Signer(Ed25519KeyPair);

impl Default for Signer {
    fn default() -> Self {
        let seed: [u8; 32] = std::array::from_fn(|_| fastrand::u8(..));
        Self(Ed25519KeyPair::from_seed_unchecked(&seed).unwrap())
    }
}

impl Signer {
    pub fn public_key(&self) -> String {
        let name = b"Publisher";
        let certified = [&self.framed_key()[..], &[0xb4, 0, 0, 0, name.len() as u8], name].concat();
        let may_certify_and_sign = [2, 27, 3];
        let certification = self.signature(0x13, &may_certify_and_sign, &certified);
        let packets = [packet(6, &self.framed_key()[3..]), packet(13, name), certification];
        let text = STANDARD.encode(packets.concat());
        let lines = Vec::from_iter(text.as_bytes().chunks(64).map(String::from_utf8_lossy));
        format!(
            "-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n{}\n-----END PGP PUBLIC KEY BLOCK-----\n",
            lines.join("\n")
        )
    }

    /// A detached signature.
    pub fn sign(&self, document: &[u8]) -> Vec<u8> {
        self.signature(0, &[], document)
    }

    /// The key as fingerprints and certifications hash it.
    fn framed_key(&self) -> Vec<u8> {
        let point = integer(&[&[0x40], self.0.public_key().as_ref()].concat());
        let body = [&[4][..], &CREATED, &[EDDSA], &CURVE, &point].concat();
        [&[0x99, 0, body.len() as u8][..], &body].concat()
    }

    fn signature(&self, kind: u8, subpackets: &[u8], document: &[u8]) -> Vec<u8> {
        let fingerprint = digest(&SHA1_FOR_LEGACY_USE_ONLY, &self.framed_key());
        let subpackets =
            [&[5, 2][..], &CREATED, &[9, 16], &fingerprint.as_ref()[12..], subpackets].concat();
        let head = [&[4, kind, EDDSA, 8, 0, subpackets.len() as u8][..], &subpackets].concat();
        let hash =
            digest(&SHA256, &[document, &head, &[4, 0xff, 0, 0, 0, head.len() as u8]].concat());
        let signed = self.0.sign(hash.as_ref());
        let (r, s) = signed.as_ref().split_at(32);
        packet(2, &[&head[..], &[0, 0], &hash.as_ref()[..2], &integer(r), &integer(s)].concat())
    }
}

fn integer(bytes: &[u8]) -> Vec<u8> {
    let bytes = &bytes[bytes.iter().position(|byte| *byte != 0).unwrap()..];
    let bits = bytes.len() as u16 * 8 - bytes[0].leading_zeros() as u16;
    [&bits.to_be_bytes()[..], bytes].concat()
}

fn packet(tag: u8, body: &[u8]) -> Vec<u8> {
    assert!(body.len() < 192);
    [&[0xc0 | tag, body.len() as u8][..], body].concat()
}
