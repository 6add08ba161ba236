"""Small modules that together use what the importer converts. Each takes `x` [batch, time, 4] and its lengths."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence


class Lambda(nn.Module):
    """`function(self, x, lengths)`, with the given parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, lengths):
        return self.function(self, x, lengths)


def randomized(module):
    """Fresh norms have scale 1 and bias 0, which would hide a mix-up."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(torch.rand_like(tensor) + 0.5 if "running_var" in name else torch.randn_like(tensor) / 2)
    return module.eval()


def padding_of(x, lengths):
    return torch.arange(x.size(1))[None] >= lengths[:, None]


def transformer():
    def run(m, x, lengths):
        x = m.up(x) * math.sqrt(8) + m.positions[: x.size(1)]
        memory = m.encoder(x, src_key_padding_mask=padding_of(x, lengths))
        causal = torch.triu(torch.full((x.size(1), x.size(1)), -math.inf), diagonal=1)
        y, weights = m.attention(x[:, ::2], memory, memory)
        return m.decoder(x, memory, tgt_mask=causal, tgt_is_causal=True), y, weights

    return Lambda(
        run,
        up=nn.Linear(4, 8),
        positions=nn.Parameter(torch.randn(50, 8)),
        encoder=nn.TransformerEncoderLayer(8, 2, 8, batch_first=True),
        decoder=nn.TransformerDecoderLayer(8, 4, 16, batch_first=True, norm_first=True, activation="gelu"),
        attention=nn.MultiheadAttention(8, 2, batch_first=True),
    )


def attention_by_hand():
    def run(m, x, lengths):
        batch, time, _ = x.shape
        q, k, v = (part.view(batch, time, 2, 2).transpose(1, 2) for part in m.qkv(x).chunk(3, -1))
        angles = torch.outer(torch.arange(time).float(), torch.tensor([1.0, 0.1]))
        q = q * angles.cos() + torch.cat([-q[..., 1:], q[..., :1]], -1) * angles.sin()
        relative = torch.einsum("bhtd,sd->bhts", q, m.relative[: 2 * time - 1])
        shifted = F.pad(relative, (1, 0)).view(batch, 2, 2 * time, time)[:, :, 1:].view_as(relative)[..., :time]
        energies = (q @ k.transpose(-1, -2) + shifted).masked_fill(padding_of(x, lengths)[:, None, None], -math.inf)
        y = (energies.softmax(-1) @ v).transpose(1, 2).reshape(batch, time, -1)
        grouped = F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], is_causal=True, enable_gqa=True)
        return m.norm(y), grouped

    return Lambda(run, qkv=nn.Linear(4, 12), relative=nn.Parameter(torch.randn(99, 2)), norm=nn.RMSNorm(4))


def convolutions():
    def run(m, x, lengths):
        x = x.transpose(1, 2)
        image = m.image(x.transpose(1, 2).unsqueeze(1))
        flat = image.transpose(1, 2).flatten(2)
        return m.frames(x), m.norm(flat), m.up(x), m.both(image.transpose(1, 2))

    frames = nn.Sequential(
        nn.Conv1d(4, 8, 3, stride=2, padding=1),
        nn.GroupNorm(2, 8),
        nn.GLU(1),
        nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 4, padding="same", groups=2)),
        nn.BatchNorm1d(4),
        nn.SiLU(inplace=True),
        nn.Conv1d(4, 1, 3, padding=2, dilation=2, padding_mode="replicate", bias=False),
    )
    image = nn.Sequential(nn.Conv2d(1, 3, 3, stride=(2, 1), padding=(0, 1)), nn.InstanceNorm2d(3, affine=True))
    up = nn.ConvTranspose1d(4, 2, 4, stride=2, padding=1, output_padding=1)
    return Lambda(run, frames=frames, image=image, norm=nn.LayerNorm(12), up=up, both=nn.LayerNorm([3, 4]))


def pooling():
    def run(m, x, lengths):
        x = x.transpose(1, 2)
        return (
            F.max_pool1d(x, 3, 2, 1),
            F.max_pool2d(x[:, None], 2, ceil_mode=True),
            F.avg_pool1d(x, 3, 2, 1),
            F.avg_pool1d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.adaptive_avg_pool1d(x, 1),
            F.adaptive_max_pool1d(x.transpose(1, 2), 2),
        )

    return Lambda(run)


def recurrent():
    def run(m, x, lengths):
        y, (h, c) = m.lstm(x)
        z, last = m.gru(y.transpose(0, 1), h[-2:].tanh())
        return {"z": z, "h": h, "c": c, "last": last}

    lstm = nn.LSTM(4, 3, num_layers=2, bidirectional=True, batch_first=True, dropout=0.1)
    return Lambda(run, lstm=lstm, gru=nn.GRU(6, 3, bidirectional=True))


def packed():
    def run(m, x, lengths):
        y, (h, _) = m.lstm(pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False))
        y, new_lengths = pad_packed_sequence(y, batch_first=True, total_length=x.size(1))
        listed = pack_sequence([x[row, :length] for row, length in enumerate(lengths)], enforce_sorted=False)
        z, _ = pad_packed_sequence(m.gru(listed)[0])
        return y + x, new_lengths, h, z

    return Lambda(run, lstm=nn.LSTM(4, 2, bidirectional=True), gru=nn.GRU(4, 3, bias=False))


def packed_after_subsampling():
    def run(m, x, lengths):
        x = m.conv(x.transpose(1, 2)).permute(2, 0, 1)
        lengths, order = (lengths // 2).sort(descending=True)  # for odd lengths, one less than there are frames
        y, lengths = pad_packed_sequence(m.lstm(pack_padded_sequence(x[:, order], lengths))[0], batch_first=True)
        y = y[order.argsort()]
        return y, y[torch.arange(len(y)), lengths - 1]

    return Lambda(run, conv=nn.Conv1d(4, 4, 3, 2, 1), lstm=nn.LSTM(4, 3, bidirectional=True))


def sizes():
    def run(m, x, lengths):
        batch, time, _ = x.shape
        full = torch.full((batch,), time)
        halved = torch.div(lengths - 1, 2, rounding_mode="floor") + 1
        counted = torch.ceil(lengths / 3).long()
        return (
            x * torch.arange(torch.max(full))[:, None],
            full,
            torch.arange(torch.max(lengths)),
            x[:, ::2] * (torch.arange(halved.max()) < halved[:, None] - 1)[..., None],
            x[:, ::3] + torch.arange(counted.max())[:, None],
            x.sum(1) / time**0.5 / lengths[:, None],
            torch.arange(time - 1, -time, -1.0),
        )

    return Lambda(run)


def shapes():
    def run(m, x, lengths):
        batch, time, _ = x.shape
        return (
            torch.cat([m.first.expand(batch, -1, -1), x.flip(1), x[:, 1:-1]], 1),
            F.pad(x, (0, 0, 0, -time % 3)).reshape(batch, -1, 12),
            x[:, : time // 2 * 2].reshape(batch, time // 2, 2, 4).mean(2),
            torch.stack([x[:, -1], x[:, 0], x[:, time // 2]], -1).view(batch, 3, 4),
            x.reshape(batch * time, 2, 2).transpose(1, 2).reshape(batch, -1),
            x.repeat(1, 2, 1).repeat_interleave(2, 2),
            x[:, :, [3, 0, -2]],
            x.gather(2, x.argmax(-1, keepdim=True)),
            x[:, :, None] - x[:, None],
            (x @ x.mT).transpose(1, 2) + (x @ x.flip(2).mT).tril(),
        )

    return Lambda(run, first=nn.Parameter(torch.randn(1, 1, 4)))


def arithmetic():
    def run(m, x, lengths):
        values, places = x.max(1)
        return (
            torch.where((x > 0) & ~(x > 1), 1 - x, x.abs() ** 1.5).clamp(-0.5, 2),
            F.leaky_relu(x, 0.1) + F.softplus(x, beta=2) + F.elu(x, 0.5) + F.gelu(x, approximate="tanh"),
            values + places,
            x.var(1) + x.std((1, 2), correction=0)[:, None] + x.logsumexp(1),
            F.normalize(x.cumsum(1), dim=-1).log_softmax(1),
            torch.div((x * 9).long(), 2, rounding_mode="trunc") % 3,
        )

    return Lambda(run)


def in_place_and_expanded():
    def run(m, x, lengths):
        y = x.clone()
        y[:, 1:, ::2] = x[:, :-1, 1::2]
        y[:, 0] += 1
        y[y < -1] = 0
        return y.mul_(2), F.hardswish(x) + F.mish(x) + m.prelu(x.mT).mT, x.roll(1, 2)

    return Lambda(run, prelu=nn.PReLU(4))


MODULES = {
    make.__name__: make
    for make in (
        transformer,
        attention_by_hand,
        convolutions,
        pooling,
        recurrent,
        packed,
        packed_after_subsampling,
        sizes,
        shapes,
        arithmetic,
        in_place_and_expanded,
    )
}
