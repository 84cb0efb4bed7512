import torch


def train(device):
    """The losses of a few steps, under whichever library answers to `torch`."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))
    x = torch.linspace(-1, 1, 24).view(6, 4).to(device)
    optimizer = torch.optim.Adam(model.to(device).parameters(), lr=0.05)
    losses = []
    for _ in range(4):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), x)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
