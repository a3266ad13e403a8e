"""Constrained soft actor-critic (Section 4.5). It reads no file or clock, and prints nothing.

losses        each loss and target, as a pure function   Eq. 16-20, 23
multipliers   the price of each budget                   Eq. 21-22
allocation    the mappers, differentiable               Eq. 10-12
networks      the actor, and all the critics in a stack  Eq. 9
agent         one gradient step                          Eq. 24
loop          experience and updates, in turn            Algorithm 1
"""
